//! Reading through part of an index a page at a time, however many rows share a value.

use crate::db::Db;
use crate::db::batch::listed;
use crate::db::row::Row;
use crate::store::Result;

pub(crate) struct Range<'a> {
    pub columns: &'a str,
    /// The FROM and WHERE clauses. The condition must fix the values of the index's first columns.
    pub rows: &'a str,
    /// The index's other columns, and then the table's key.
    pub order: &'a [&'a str],
    pub page_rows: usize,
}

/// The last row that was read, as literals. Empty at the start.
#[derive(Debug, Default)]
pub(crate) struct Position(Vec<Option<String>>);

impl Position {
    pub fn is_start(&self) -> bool {
        self.0.is_empty()
    }
}

/// Reads the next page. After the last page, `position` is reset to the start.
pub(crate) async fn next_page(
    db: &mut Db<'_>,
    range: Range<'_>,
    position: &mut Position,
) -> Result<Vec<Row>> {
    let Range { columns, rows, order, page_rows } = range;
    let key = listed(order, |column| db.engine.select_as_text(column));
    let mut page = Vec::new();
    let mut last = Vec::new();
    // Use one query for each column, because the databases do not seek efficiently on a row
    // comparison.
    for depth in (0..position.0.len().max(1)).rev() {
        let terms = order.iter().zip(&position.0).take(depth + 1).enumerate();
        let terms = terms.map(|(at, (column, value))| match (value, at == depth) {
            (Some(value), false) => format!("AND {column} = {value}"),
            (Some(value), true) => format!("AND {column} > {value}"),
            (None, false) => format!("AND {column} IS NULL"),
            (None, true) => format!("AND {column} IS NOT NULL"),
        });
        let sql = format!(
            "SELECT {key}, {columns} FROM {rows} {} ORDER BY {} LIMIT {}",
            Vec::from_iter(terms).join(" "),
            listed(&order[depth..], |column| db.engine.ascending(column)),
            page_rows - page.len(),
        );
        for mut row in db.script(sql).await? {
            last = order.iter().map(|_| row.optional_bytes()).collect::<Result<_>>()?;
            page.push(row);
        }
        if page.len() == page_rows {
            let text = |value: Option<Vec<u8>>| Some(db.text_literal(&value?));
            position.0 = last.into_iter().map(text).collect();
            return Ok(page);
        }
    }
    position.0.clear();
    Ok(page)
}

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
    for (depth, condition) in rest_of_range(order, position, db.engine.sorts_null_last()) {
        let sql = format!(
            "SELECT {key}, {columns} FROM {rows} {condition} ORDER BY {} LIMIT {}",
            order[depth..].join(", "),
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

/// Returns the conditions that match the rows after `position`, in order, each with the number of
/// columns that it fixes. There is one for each column, because the databases do not seek efficiently
/// on a row comparison.
fn rest_of_range(order: &[&str], position: &Position, is_null_last: bool) -> Vec<(usize, String)> {
    if position.is_start() {
        return vec![(0, String::new())];
    }
    let equals = |(column, value): (&&str, &Option<String>)| match value {
        Some(value) => format!("AND {column} = {value} "),
        None => format!("AND {column} IS NULL "),
    };
    let mut conditions = Vec::new();
    for (depth, (column, value)) in order.iter().zip(&position.0).enumerate().rev() {
        let same: String = order.iter().zip(&position.0).take(depth).map(equals).collect();
        let later = match value {
            Some(value) if is_null_last => vec![format!("> {value}"), "IS NULL".into()],
            Some(value) => vec![format!("> {value}")],
            None if is_null_last => Vec::new(),
            None => vec!["IS NOT NULL".into()],
        };
        conditions.extend(later.iter().map(|later| (depth, format!("{same}AND {column} {later}"))));
    }
    conditions
}

//! Inserting and updating many rows in one statement.
//!
//! These spell their values out. Reading a wide row from a JSON parameter, or updating through a
//! join with one, costs MariaDB two to three times as much.

use std::collections::BTreeMap;

use super::Db;
use super::batch::{CHUNK_BYTES, Table, listed};
use super::error::Result;
use super::value::{Cells, Value};

/// From 1,000 on, MariaDB may turn a list into a join.
const UPDATE_ROWS: usize = 500;
/// A `CASE` is searched from its start for each row.
const CASE_ROWS: usize = 50;

impl Db<'_> {
    pub async fn insert_rows(&mut self, table: &Table, rows: Vec<Cells>) -> Result<()> {
        for chunk in chunks(&rows, usize::MAX) {
            let sql = insert(table, chunk, self);
            self.connection.execute(sql).await?;
        }
        Ok(())
    }

    /// Gives the number of rows that it matched.
    pub async fn update_rows(&mut self, table: &Table, rows: Vec<Cells>) -> Result<u64> {
        let columns: Vec<_> = (table.key.len()..table.width()).collect();
        self.update_columns(table, &columns, &rows).await
    }

    /// The same for locked rows, as they are and as they shall be. It writes only the columns that
    /// change.
    pub async fn amend_rows(&mut self, table: &Table, old: &[Cells], new: &[Cells]) -> Result<u64> {
        let changes = |at: &usize| old.iter().zip(new).any(|(old, new)| old[*at] != new[*at]);
        let mut columns: Vec<_> = (table.key.len()..table.width()).filter(changes).collect();
        if columns.is_empty() {
            // The rows are still to be counted.
            columns.push(table.key.len());
        }
        self.update_columns(table, &columns, new).await
    }

    async fn update_columns(
        &mut self,
        table: &Table,
        columns: &[usize],
        rows: &[Cells],
    ) -> Result<u64> {
        let mut matched = 0;
        for chunk in chunks(rows, UPDATE_ROWS) {
            let sql = updates(table, columns, chunk, self);
            matched += self.connection.execute(sql).await?;
        }
        Ok(matched)
    }
}

fn chunks(mut rows: &[Cells], most: usize) -> Vec<&[Cells]> {
    let mut chunks = Vec::new();
    while !rows.is_empty() {
        let mut bytes = 0;
        let fitting = rows.iter().take(most).take_while(|row| {
            let has_room = bytes < CHUNK_BYTES;
            bytes += row.iter().map(size_of_cell).sum::<usize>();
            has_room
        });
        chunks.extend(rows.split_off(..fitting.count()));
    }
    chunks
}

fn insert(table: &Table, rows: &[Cells], db: &Db<'_>) -> String {
    let is_used = |at: &usize| rows.iter().any(|row| !matches!(row[*at], Value::Null(_)));
    let columns: Vec<_> = (0..table.width()).filter(is_used).collect();
    let names = listed(&columns, |at| table.name_of(*at).into());
    let mut sql = format!("INSERT INTO {} ({names}) VALUES ", table.name);
    separated(&mut sql, ",", rows, |sql, row| {
        sql.push('(');
        separated(sql, ",", &columns, |sql, at| db.push_literal(sql, &row[*at]));
        sql.push(')');
    });
    sql
}

/// One UPDATE lists values of one column of the key, for rows that agree in the rest of it.
fn updates(table: &Table, columns: &[usize], rows: &[Cells], db: &Db<'_>) -> String {
    let groupings = (0..table.key.len()).map(|by| (by, grouped(table, by, rows, db)));
    let (by, groups) = groupings.min_by_key(|(_, groups)| groups.len()).expect("a table has a key");
    let (primary, mut sql) = (db.engine.force_index("PRIMARY"), String::new());
    let statements = groups.iter().flat_map(|(rest_of_key, rows)| {
        let needs_case = columns.iter().any(|at| varies(rows, *at));
        rows.chunks(if needs_case { CASE_ROWS } else { UPDATE_ROWS })
            .map(move |it| (rest_of_key, it))
    });
    separated(&mut sql, ";", statements, |sql, (rest_of_key, rows)| {
        sql.extend(["UPDATE ", table.name, " ", &primary, " SET "]);
        separated(sql, ",", columns, |sql, at| assign(sql, table, by, *at, rows, db));
        sql.extend([" WHERE ", rest_of_key, table.name_of(by), " IN ("]);
        separated(sql, ",", rows, |sql, row| db.push_literal(sql, &row[by]));
        sql.push(')');
    });
    sql
}

/// By the condition that the other columns of their key meet.
fn grouped<'a>(
    table: &Table,
    by: usize,
    rows: &'a [Cells],
    db: &Db<'_>,
) -> BTreeMap<String, Vec<&'a Cells>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let mut condition = String::new();
        for at in (0..table.key.len()).filter(|at| *at != by) {
            condition.extend([table.name_of(at), " = "]);
            db.push_literal(&mut condition, &row[at]);
            condition.push_str(" AND ");
        }
        groups.entry(condition).or_default().push(row);
    }
    groups
}

fn assign(sql: &mut String, table: &Table, by: usize, at: usize, rows: &[&Cells], db: &Db<'_>) {
    let usual = &rows[0][at];
    sql.extend([table.name_of(at), " = "]);
    if !varies(rows, at) {
        return db.push_literal(sql, usual);
    }
    sql.extend(["CASE ", table.name_of(by)]);
    for row in rows.iter().filter(|row| row[at] != *usual) {
        sql.push_str(" WHEN ");
        db.push_literal(sql, &row[by]);
        sql.push_str(" THEN ");
        db.push_literal(sql, &row[at]);
    }
    sql.push_str(" ELSE ");
    db.push_literal(sql, usual);
    sql.push_str(" END");
}

fn varies(rows: &[&Cells], at: usize) -> bool {
    rows.iter().any(|row| row[at] != rows[0][at])
}

fn separated<T>(
    sql: &mut String,
    separator: &str,
    items: impl IntoIterator<Item = T>,
    push: impl Fn(&mut String, T),
) {
    for (index, item) in items.into_iter().enumerate() {
        sql.push_str(if index > 0 { separator } else { "" });
        push(sql, item);
    }
}

fn size_of_cell(cell: &Value) -> usize {
    match cell {
        Value::Text(text) => text.len(),
        Value::Time(time) => time.0.len(),
        _ => 8,
    }
}

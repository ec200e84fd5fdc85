//! Inserting and updating many rows in one statement.
//!
//! The values are written as literals. Reading a wide row from a JSON parameter, or updating
//! through a join with one, costs MariaDB two to three times as much.

use std::collections::BTreeMap;

use super::Db;
use super::batch::{CHUNK_BYTES, Table, listed};
use super::error::Result;
use super::value::{Cells, Value};

/// MariaDB may turn an IN list of 1,000 or more values into a join.
const MAX_UPDATE_ROWS: usize = 500;
/// Kept small because a `CASE` is searched from its start for each row.
const MAX_CASE_ROWS: usize = 50;

impl Db<'_> {
    pub async fn insert_rows(&mut self, table: &Table, rows: Vec<Cells>) -> Result<()> {
        for chunk in chunks(&rows, usize::MAX) {
            let sql = insert_statement(table, chunk, self);
            self.connection.execute(sql).await?;
        }
        Ok(())
    }

    /// Returns the number of rows that matched.
    pub async fn update_rows(&mut self, table: &Table, rows: Vec<Cells>) -> Result<u64> {
        let columns: Vec<_> = (table.key.len()..table.width()).collect();
        self.update_columns(table, &columns, &rows).await
    }

    /// Like `update_rows`, but takes the old and new values of locked rows, and writes only the
    /// columns that change.
    pub async fn amend_rows(&mut self, table: &Table, old: &[Cells], new: &[Cells]) -> Result<u64> {
        self.update_columns(table, &changed_columns(table, old, new), new).await
    }

    /// Like `amend_rows`, and commits in the same round trip. The rows must be small.
    pub async fn amend_rows_and_commit(
        &mut self,
        table: &Table,
        old: &[Cells],
        new: &[Cells],
    ) -> Result<()> {
        let updates = update_statements(table, &changed_columns(table, old, new), new, self);
        let separator = if updates.is_empty() { "" } else { ";" };
        self.connection.execute([&updates, separator, self.engine.commit()].concat()).await?;
        Ok(())
    }

    async fn update_columns(
        &mut self,
        table: &Table,
        columns: &[usize],
        rows: &[Cells],
    ) -> Result<u64> {
        let mut matched = 0;
        for chunk in chunks(rows, MAX_UPDATE_ROWS) {
            let sql = update_statements(table, columns, chunk, self);
            matched += self.connection.execute(sql).await?;
        }
        Ok(matched)
    }
}

fn changed_columns(table: &Table, old: &[Cells], new: &[Cells]) -> Vec<usize> {
    let changes =
        |column: &usize| old.iter().zip(new).any(|(old, new)| old[*column] != new[*column]);
    let columns: Vec<_> = (table.key.len()..table.width()).filter(changes).collect();
    // Write one column anyway, because the caller may need the number of matched rows.
    if columns.is_empty() { vec![table.key.len()] } else { columns }
}

fn chunks(mut rows: &[Cells], max_rows: usize) -> Vec<&[Cells]> {
    let mut chunks = Vec::new();
    while !rows.is_empty() {
        let mut bytes = 0;
        let fitting = rows.iter().take(max_rows).take_while(|row| {
            let has_room = bytes < CHUNK_BYTES;
            bytes += row.iter().map(size_of_cell).sum::<usize>();
            has_room
        });
        chunks.extend(rows.split_off(..fitting.count()));
    }
    chunks
}

fn insert_statement(table: &Table, rows: &[Cells], db: &Db<'_>) -> String {
    let is_used = |column: &usize| rows.iter().any(|row| !matches!(row[*column], Value::Null(_)));
    let columns: Vec<_> = (0..table.width()).filter(is_used).collect();
    if let Some(sql) = db.engine.insert_of_rows(table, &columns, rows) {
        return sql;
    }
    let names = listed(&columns, |column| table.name_of(*column).into());
    let mut sql = format!("INSERT INTO {} ({names}) VALUES ", table.name);
    push_separated(&mut sql, ",", rows, |sql, row| {
        sql.push('(');
        push_separated(sql, ",", &columns, |sql, column| db.push_literal(sql, &row[*column]));
        sql.push(')');
    });
    sql
}

/// Returns the UPDATEs for `rows`. Each has an IN list for one key column, and covers rows that
/// agree on the rest of the key. The column that gives the fewest groups is chosen.
fn update_statements(table: &Table, columns: &[usize], rows: &[Cells], db: &Db<'_>) -> String {
    if let Some(sql) = db.engine.update_of_rows(table, columns, rows) {
        return sql;
    }
    let groupings = (0..table.key.len())
        .map(|key_column| (key_column, group_by_rest_of_key(table, key_column, rows, db)));
    let (key_column, groups) =
        groupings.min_by_key(|(_, groups)| groups.len()).expect("a table has a key");
    let primary = db.engine.force_index("PRIMARY");
    let mut sql = String::new();
    let statements = groups.iter().flat_map(|(rest_of_key, rows)| {
        let needs_case = columns.iter().any(|column| varies(rows, *column));
        rows.chunks(if needs_case { MAX_CASE_ROWS } else { MAX_UPDATE_ROWS })
            .map(move |chunk| (rest_of_key, chunk))
    });
    push_separated(&mut sql, ";", statements, |sql, (rest_of_key, rows)| {
        sql.extend(["UPDATE ", table.name, " ", &primary, " SET "]);
        push_separated(sql, ",", columns, |sql, column| {
            push_assignment(sql, table, key_column, *column, rows, db)
        });
        sql.extend([" WHERE ", rest_of_key, table.name_of(key_column), " IN ("]);
        push_separated(sql, ",", rows, |sql, row| db.push_literal(sql, &row[key_column]));
        sql.push(')');
    });
    sql
}

/// Groups rows by their key columns other than `key_column`. Each group's key is its SQL condition.
fn group_by_rest_of_key<'a>(
    table: &Table,
    key_column: usize,
    rows: &'a [Cells],
    db: &Db<'_>,
) -> BTreeMap<String, Vec<&'a Cells>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let mut condition = String::new();
        for column in (0..table.key.len()).filter(|column| *column != key_column) {
            condition.extend([table.name_of(column), " = "]);
            db.push_literal(&mut condition, &row[column]);
            condition.push_str(" AND ");
        }
        groups.entry(condition).or_default().push(row);
    }
    groups
}

fn push_assignment(
    sql: &mut String,
    table: &Table,
    key_column: usize,
    column: usize,
    rows: &[&Cells],
    db: &Db<'_>,
) {
    let default = &rows[0][column];
    sql.extend([table.name_of(column), " = "]);
    if !varies(rows, column) {
        return db.push_literal(sql, default);
    }
    sql.extend(["CASE ", table.name_of(key_column)]);
    for row in rows.iter().filter(|row| row[column] != *default) {
        sql.push_str(" WHEN ");
        db.push_literal(sql, &row[key_column]);
        sql.push_str(" THEN ");
        db.push_literal(sql, &row[column]);
    }
    sql.push_str(" ELSE ");
    db.push_literal(sql, default);
    sql.push_str(" END");
}

fn varies(rows: &[&Cells], column: usize) -> bool {
    rows.iter().any(|row| row[column] != rows[0][column])
}

fn push_separated<T>(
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
        Value::Time(time) => time.len(),
        _ => 8,
    }
}

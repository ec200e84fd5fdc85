//! Reading and deleting many rows by their keys. The keys travel as one JSON parameter, so a batch
//! of any size reuses one prepared statement.

use super::Db;
use super::error::Result;
use super::row::Row;
use super::sql::Sql;
use super::value::{Cells, Value};

/// The size at which a batch is split. It is far below the smallest `max_allowed_packet` in use.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

/// The type of a key column in a batch.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Int,
    /// Compares as `Task.id` does.
    TaskId,
    /// Text of up to 400 characters.
    Short,
    Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Column(pub &'static str, pub Kind);

/// The columns that a batch finds a table's rows by, and those that it writes.
pub struct Table {
    pub name: &'static str,
    pub key: &'static [Column],
    pub values: &'static [&'static str],
}

impl Table {
    pub fn width(&self) -> usize {
        self.key.len() + self.values.len()
    }

    /// Returns a column's name. The key columns are numbered first, and then the others.
    pub fn name_of(&self, index: usize) -> &'static str {
        self.key.get(index).map_or_else(|| self.values[index - self.key.len()], |column| column.0)
    }

    /// Returns the condition that joins the table (as `t`) to a batch (as `j`).
    pub fn key_matches(&self) -> String {
        let terms = self.key.iter().map(|Column(name, _)| format!("t.{name} = j.{name}"));
        terms.collect::<Vec<_>>().join(" AND ")
    }
}

pub(crate) fn listed<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// Rows encoded as JSON arrays, split into one or more parameters.
pub struct Batch(Vec<String>);

impl FromIterator<Cells> for Batch {
    fn from_iter<I: IntoIterator<Item = Cells>>(rows: I) -> Self {
        let mut chunks: Vec<String> = Vec::new();
        for row in rows {
            let row = serde_json::Value::from_iter(row.into_iter().map(to_json));
            match chunks.last_mut() {
                Some(chunk) if chunk.len() < CHUNK_BYTES => chunk.extend([",", &row.to_string()]),
                _ => chunks.push(format!("[{row}")),
            }
        }
        for chunk in &mut chunks {
            chunk.push(']');
        }
        Self(chunks)
    }
}

fn to_json(value: Value) -> serde_json::Value {
    match value {
        Value::Null(_) => serde_json::Value::Null,
        Value::Int(number) => i64::try_from(number).unwrap_or(i64::MAX).into(),
        Value::Bool(flag) => flag.into(),
        Value::Text(text) => text.into(),
        Value::Time(time) => time.into(),
    }
}

impl Db<'_> {
    pub async fn delete_batch(&mut self, table: &Table, keys: Batch) -> Result<()> {
        for chunk in keys.0 {
            self.write(
                Sql::new(self.engine.delete_batch(table)).bind(self.engine.storable_json(chunk)),
            )
            .await?;
        }
        Ok(())
    }

    /// Runs a SELECT whose only parameter is the batch.
    pub async fn select_batch(&mut self, sql: String, rows: Batch) -> Result<Vec<Row>> {
        self.select_batch_with(sql, rows, |sql| sql).await
    }

    /// Runs a SELECT whose first parameter is the batch. `bind_rest` binds the others.
    pub async fn select_batch_with(
        &mut self,
        sql: String,
        rows: Batch,
        bind_rest: impl Fn(Sql) -> Sql,
    ) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        for chunk in rows.0 {
            let chunk = self.engine.storable_json(chunk);
            found.extend(self.select(bind_rest(Sql::new(&sql).bind(chunk))).await?);
        }
        Ok(found)
    }
}

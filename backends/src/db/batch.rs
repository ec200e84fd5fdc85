//! Reading and deleting many rows by their keys. The keys travel as one JSON parameter, so a batch
//! of any size reuses one prepared statement.

use serde_json::Value;

use super::{Db, Sql};
use crate::store::Result;
use crate::store::tables::Row;

/// Far below the smallest `max_allowed_packet` in use.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Int,
    /// Compares as `Task.id` does.
    TaskId,
    Short,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Column(pub &'static str, pub Kind);

/// The columns that a batch finds a table's rows by, and those that it writes.
pub(crate) struct Table {
    pub name: &'static str,
    pub key: &'static [Column],
    pub values: &'static [&'static str],
}

impl Table {
    pub fn width(&self) -> usize {
        self.key.len() + self.values.len()
    }

    /// Of the key's columns and then the others.
    pub fn name_of(&self, at: usize) -> &'static str {
        self.key.get(at).map_or_else(|| self.values[at - self.key.len()], |column| column.0)
    }

    /// Matches the table, as `t`, with a batch.
    pub fn key_matches(&self) -> String {
        let terms = self.key.iter().map(|Column(name, _)| format!("t.{name} = j.{name}"));
        terms.collect::<Vec<_>>().join(" AND ")
    }
}

pub(crate) fn listed<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// Rows, each a JSON array, as one or more parameters.
pub(crate) struct Batch(Vec<String>);

impl FromIterator<Value> for Batch {
    fn from_iter<I: IntoIterator<Item = Value>>(rows: I) -> Self {
        let mut chunks: Vec<String> = Vec::new();
        for row in rows {
            match chunks.last_mut() {
                Some(chunk) if chunk.len() < CHUNK_BYTES => chunk.extend([",", &row.to_string()]),
                _ => chunks.push(format!("[{row}")),
            }
        }
        chunks.iter_mut().for_each(|chunk| chunk.push(']'));
        Self(chunks)
    }
}

impl Db<'_> {
    pub async fn delete_batch(&mut self, table: &Table, keys: Batch) -> Result<()> {
        for chunk in keys.0 {
            self.write(Sql::new(self.engine.delete_batch(table)).bind(chunk)).await?;
        }
        Ok(())
    }

    /// Runs a SELECT whose only parameter is the batch.
    pub async fn select_batch(&mut self, sql: String, rows: Batch) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        for chunk in rows.0 {
            found.extend(self.select(Sql::new(&sql).bind(chunk)).await?);
        }
        Ok(found)
    }
}

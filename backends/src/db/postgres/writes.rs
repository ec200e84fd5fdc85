//! Writing many rows in one statement.
//!
//! Parsing and planning a VALUES list or a CASE costs more than writing the rows. So a column whose
//! values differ is sent as one array, and any other as one literal.

use std::fmt::Write;

use taskbell_migrations::postgres::literal;

use crate::db::batch::Table;
use crate::db::value::{Cells, Type, Value};

pub(super) fn insert(table: &Table, columns: &[usize], rows: &[Cells]) -> String {
    let mut arrays = Arrays::new(rows);
    let names = Vec::from_iter(columns.iter().map(|column| table.name_of(*column))).join(", ");
    let values = Vec::from_iter(columns.iter().map(|column| arrays.value(*column))).join(", ");
    format!("INSERT INTO {} ({names}) SELECT {values} FROM {}", table.name, arrays.table())
}

pub(super) fn update(table: &Table, columns: &[usize], rows: &[Cells]) -> String {
    let mut arrays = Arrays::new(rows);
    // A key's literal would let the planner scan the index for it, and the arrays for each row.
    let keys = (0..table.key.len()).map(|column| arrays.array(column));
    let keys = key_matches(table, &Vec::from_iter(keys));
    let assignments = columns
        .iter()
        .map(|column| format!("{} = {}", table.name_of(*column), arrays.value(*column)));
    let assignments = Vec::from_iter(assignments).join(", ");
    format!("UPDATE {} AS t SET {assignments} FROM {} WHERE {keys}", table.name, arrays.table())
}

pub(super) fn delete(table: &Table, batch: &str) -> String {
    let keys = Vec::from_iter(table.key.iter().map(|column| format!("j.{}", column.0)));
    format!("DELETE FROM {} AS t USING {batch} WHERE {}", table.name, key_matches(table, &keys))
}

fn key_matches(table: &Table, values: &[String]) -> String {
    let first = matches(&format!("t.{}", table.name_of(0)), &values[0]);
    let others =
        (1..values.len()).map(|at| format!(" AND t.{} = {}", table.name_of(at), values[at]));
    first + &String::from_iter(others)
}

/// An equality that the planner can use only to look rows up. With `=`, it would read the whole of a
/// table that was empty at its last vacuum, and the whole batch for each row.
pub(super) fn matches(column: &str, key: &str) -> String {
    format!("{column} = ANY(ARRAY[{key}])")
}

struct Arrays<'a> {
    rows: &'a [Cells],
    arrays: Vec<String>,
}

impl<'a> Arrays<'a> {
    fn new(rows: &'a [Cells]) -> Self {
        Self { rows, arrays: Vec::new() }
    }

    /// Returns an expression for a column's value in each row.
    fn value(&mut self, column: usize) -> String {
        let first = &self.rows[0][column];
        if self.rows.iter().any(|row| row[column] != *first) {
            return self.array(column);
        }
        let mut sql = String::new();
        literal::push_value(&mut sql, first);
        sql
    }

    fn array(&mut self, column: usize) -> String {
        let mut elements = String::from("{");
        for row in self.rows {
            push_element(&mut elements, &row[column]);
            elements.push(',');
        }
        elements.pop();
        elements.push('}');
        let element_type = match self.rows[0][column] {
            Value::Int(_) | Value::Null(Type::Int) => "bigint",
            Value::Bool(_) | Value::Null(Type::Bool) => "boolean",
            Value::Text(_) | Value::Null(Type::Text) => "text",
            Value::Time(_) | Value::Null(Type::Time) => "timestamptz",
        };
        let name = format!("c{}", self.arrays.len());
        self.arrays
            .push(format!("unnest({}::{element_type}[]) AS {name}", literal::text(&elements)));
        format!("j.{name}")
    }

    fn table(self) -> String {
        match self.arrays.is_empty() {
            true => format!("generate_series(1, {})", self.rows.len()),
            false => format!("(SELECT {}) AS j", self.arrays.join(", ")),
        }
    }
}

fn push_element(array: &mut String, value: &Value) {
    match value {
        Value::Null(_) => array.push_str("NULL"),
        Value::Int(number) => _ = write!(array, "{number}"),
        Value::Bool(flag) => _ = write!(array, "{flag}"),
        Value::Time(time) => array.extend(["\"", time, "+00\""]),
        Value::Text(text) => {
            array.push('"');
            for character in text.chars() {
                array.extend(matches!(character, '"' | '\\').then_some('\\'));
                array.push(character);
            }
            array.push('"');
        }
    }
}

//! The objects that the files in `postgres/` create.

use super::LOCK_CLASS;
use crate::catalog::{MIGRATION_TABLE, MIGRATIONS, Step};
use crate::definition::Table;

/// A function, a sequence, a view or an index.
pub struct Object {
    pub kind: String,
    pub name: String,
    /// Its CREATE statement, and any that belong to it.
    pub sql: String,
}

pub struct PostgresTable {
    /// It has only the columns.
    pub table: Table,
    pub indexes: Vec<Object>,
    /// Creates the table with its indexes.
    pub sql: &'static str,
}

/// Returns every table. The files already have the changes of release 0.2.0, the first with
/// PostgreSQL.
pub fn tables() -> Vec<PostgresTable> {
    let migrations = [&MIGRATION_TABLE].into_iter().chain(MIGRATIONS);
    let created = migrations.filter_map(|migration| match migration.step {
        Step::Create { table, postgres, .. } => Some((table, postgres)),
        Step::Alter(_) => None,
    });
    let parse = |(name, sql): (_, &'static str)| {
        let indexes = sql.split_inclusive(";\n").filter_map(object);
        PostgresTable {
            table: Table::parse(name, sql),
            indexes: indexes.filter(|object| object.kind == "index").collect(),
            sql,
        }
    };
    created.map(parse).collect()
}

/// Returns what the tables' columns and the store use. A changed function needs a new name.
pub fn shared_objects() -> Vec<Object> {
    let lower = |letter: char| letter.to_lowercase().next().filter(|lower| *lower != letter);
    // No later plane has letters with a case.
    let letters = ('\u{80}'..'\u{20000}').filter_map(|letter| Some((letter, lower(letter)?)));
    let (capitals, small_letters): (String, String) = letters.unzip();
    let sql = include_str!("../../postgres/functions.sql")
        .replace("{capitals}", &capitals)
        .replace("{small_letters}", &small_letters)
        .replace("{lock_class}", &LOCK_CLASS.to_string());
    sql.split("\n\n").filter_map(object).collect()
}

fn object(sql: &str) -> Option<Object> {
    let line = sql.lines().find_map(|line| line.strip_prefix("CREATE "))?;
    let mut words = line.trim_start_matches("MATERIALIZED ").split([' ', '(', ';']);
    let (kind, name) = (words.next()?.to_lowercase(), words.next()?.into());
    Some(Object { kind, name, sql: sql.trim().into() })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_table_has_the_columns_and_indexes_that_the_other_engines_have() {
        let columns =
            |table: &Table| BTreeSet::from_iter(table.columns.iter().map(|it| it.name.clone()));
        for (ours, other) in tables().iter().zip(crate::definition::tables(|sql| sql.mysql)) {
            assert_eq!(columns(&ours.table), columns(&other));
            assert_eq!(
                BTreeSet::from_iter(ours.indexes.iter().map(|index| &index.name)),
                BTreeSet::from_iter(other.indexes.iter().map(|(name, _)| name))
            );
        }
    }
}

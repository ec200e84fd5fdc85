//! Describes how a database's tables differ from the ones that this release needs.

use crate::catalog::TASK;

/// A row, with every value as text and NULL as the empty string.
pub type TextRow = Vec<String>;

/// The result of comparing a database with the catalog.
#[derive(Default)]
pub struct Layout {
    /// One for each table in the catalog.
    pub tables: Vec<TableState>,
    /// Problems with the server, or with the tables as a whole, that the user must fix.
    pub faults: Vec<String>,
}

/// Whether a table exists, and who created it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TableKind {
    #[default]
    Missing,
    /// Taskbell created or adopted the table.
    Managed,
    /// The user has a table of this name.
    UserDefined,
}

/// How one table differs from its definition.
#[derive(Default)]
pub struct TableState {
    pub name: &'static str,
    pub kind: TableKind,
    /// The differences that `statement` fixes.
    pub differences: Vec<String>,
    /// Problems that only the user can fix.
    pub faults: Vec<String>,
    /// The SQL that creates the table or fixes all its differences.
    pub statement: Option<String>,
    /// Whether `statement` may rewrite the existing rows.
    pub is_copied: bool,
    /// The name and current collation of each column that must change to an exact collation.
    pub inexact_columns: Vec<(String, String)>,
}

impl TableState {
    /// Returns the current collation of a column, if it must change to an exact one.
    pub fn inexact_collation(&self, column: &str) -> Option<&str> {
        let (_, collation) = self.inexact_columns.iter().find(|(name, _)| name == column)?;
        Some(collation)
    }
}

impl Layout {
    pub fn table(&self, name: &str) -> &TableState {
        self.tables
            .iter()
            .find(|table| table.name == name)
            .expect("the table should be in the catalog")
    }

    /// Returns all the problems that `migrate` cannot fix.
    pub fn all_faults(&self) -> Vec<String> {
        let mut faults = self.faults.clone();
        for table in &self.tables {
            if table.kind == TableKind::UserDefined && table.name != TASK {
                faults.push(format!(
                    "the table {} is not Taskbell's, and Taskbell needs that name, so rename it",
                    table.name
                ));
            }
            faults.extend(table.faults.clone());
        }
        faults
    }

    pub fn differences(&self) -> Vec<String> {
        self.tables.iter().flat_map(|table| table.differences.clone()).collect()
    }
}

/// Returns the rows whose first value is `tag`, without that value. Missing values are empty.
pub fn rows_tagged<'a, const N: usize>(
    rows: &'a [TextRow],
    tag: &'a str,
) -> impl Iterator<Item = [&'a str; N]> {
    let rows = rows.iter().filter(move |row| row.first().is_some_and(|first| first == tag));
    rows.map(|row| std::array::from_fn(|at| row.get(at + 1).map_or("", String::as_str)))
}

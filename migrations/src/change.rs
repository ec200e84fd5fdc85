//! What a migration can do to a table that an earlier one created.

use crate::catalog::Sql;

#[derive(Clone, Copy)]
pub struct Change {
    pub table: &'static str,
    /// Of the column or index.
    pub name: &'static str,
    pub action: Action,
    /// The column that a new one follows. Without it, the new one comes last.
    pub after: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Column(Sql),
    Index { columns: &'static str },
    DropIndex,
}

/// Adds a column, or redefines it. MySQL rewrites expressions, so a changed one cannot be noticed:
/// a generated column that changes needs a new name, or must come to use a new column.
pub const fn column(
    table: &'static str,
    name: &'static str,
    mysql: &'static str,
    sqlite: &'static str,
) -> Change {
    Change { table, name, action: Action::Column(Sql { mysql, sqlite }), after: None }
}

/// Adds an index, or redefines it.
pub const fn index(table: &'static str, name: &'static str, columns: &'static str) -> Change {
    Change { table, name, action: Action::Index { columns }, after: None }
}

pub const fn drop_index(table: &'static str, name: &'static str) -> Change {
    Change { table, name, action: Action::DropIndex, after: None }
}

impl Change {
    pub const fn after(self, column: &'static str) -> Self {
        Self { after: Some(column), ..self }
    }
}

//! The changes that a migration can make to an existing table.

/// The same SQL fragment for each engine.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "a build may leave an engine out")]
pub struct Sql {
    pub mysql: &'static str,
    pub sqlite: &'static str,
}

#[derive(Clone, Copy)]
pub struct Change {
    pub table: &'static str,
    /// The name of the column, index or trigger.
    pub name: &'static str,
    pub action: Action,
    /// The column that a new column is placed after. By default it comes last.
    pub after: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Column(Sql),
    Index {
        columns: &'static str,
    },
    DropIndex,
    /// What follows the name in CREATE TRIGGER. It is empty for an engine that has no such trigger.
    Trigger(Sql),
}

/// Adds or redefines a column. MySQL rewrites expressions, so a changed expression cannot be
/// detected. To change a generated column, give it a new name or make it use a new column.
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

pub const fn sqlite_trigger(
    table: &'static str,
    name: &'static str,
    sqlite: &'static str,
) -> Change {
    Change { table, name, action: Action::Trigger(Sql { mysql: "", sqlite }), after: None }
}

impl Change {
    pub const fn after(self, column: &'static str) -> Self {
        Self { after: Some(column), ..self }
    }
}

//! Builds each table's definition from its CREATE TABLE and the changes of later migrations.

use crate::catalog::change::{Action, Change, Sql};
use crate::catalog::{MIGRATION_TABLE, MIGRATIONS, Step};

/// The keywords that start a table constraint instead of a column.
const CONSTRAINTS: [&str; 5] = ["PRIMARY", "UNIQUE", "CHECK", "FOREIGN", "CONSTRAINT"];

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: &'static str,
    /// The comment line that marks a table as Taskbell's on SQLite.
    pub marker: Option<String>,
    pub columns: Vec<Column>,
    pub constraints: Vec<String>,
    /// Each index's name and column list.
    pub indexes: Vec<(String, String)>,
    pub dropped_indexes: Vec<&'static str>,
    /// Each trigger's name and CREATE statement.
    pub triggers: Vec<(String, String)>,
    /// The table options after the closing parenthesis.
    pub options: String,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The definition after the column's name.
    pub sql: String,
    pub after: Option<&'static str>,
}

impl Column {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.trim_matches(['"', '`', '[', ']']).eq_ignore_ascii_case(name)
    }

    pub fn is_generated(&self) -> bool {
        format!(" {}", one_line(&self.sql)).to_uppercase().replace(" (", "(").contains(" AS(")
    }
}

/// Returns every table as this release needs it, `TaskMigration` first. `pick` selects the engine's
/// SQL.
pub fn tables(pick: fn(&Sql) -> &'static str) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    for migration in [&MIGRATION_TABLE].into_iter().chain(MIGRATIONS) {
        match &migration.step {
            Step::Create { table, sql, .. } => tables.push(Table::parse(table, pick(sql))),
            Step::Alter(changes) => {
                for change in *changes {
                    let table = tables.iter_mut().find(|table| table.name == change.table);
                    table
                        .expect("an earlier migration should create the table")
                        .apply(change, pick);
                }
            }
        }
    }
    tables
}

impl Table {
    /// Parses a migration file, or the CREATE TABLE text that SQLite stores.
    pub fn parse(name: &'static str, sql: &str) -> Self {
        let marker = sql.lines().map(str::trim).find(|line| line.starts_with("-- Taskbell:"));
        let mut table = Self { name, marker: marker.map(Into::into), ..Self::default() };
        let (items, rest) = split_list(sql);
        for item in items {
            let (first, sql) = split_name(&item);
            if first == "KEY" {
                table.indexes.push((split_name(sql).0.into(), split_list(sql).0.join(", ")));
            } else if CONSTRAINTS.iter().any(|word| word.eq_ignore_ascii_case(first)) {
                table.constraints.push(item);
            } else {
                table.columns.push(Column { name: first.into(), sql: sql.into(), after: None });
            }
        }
        let (options, rest) = rest.split_once(";\n").unwrap_or((rest, ""));
        table.options = options.into();
        for statement in format!("\n{rest}").split("\nCREATE ").skip(1) {
            let statement = statement.rsplit_once(';').map_or(statement, |(sql, _)| sql);
            match split_name(statement) {
                ("INDEX", sql) => {
                    table.indexes.push((split_name(sql).0.into(), split_list(sql).0.join(", ")));
                }
                (_, sql) => {
                    table.triggers.push((split_name(sql).0.into(), format!("CREATE {statement}")));
                }
            }
        }
        table
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_named(name))
    }

    /// Whether the expression of a generated column uses this column.
    #[cfg(feature = "mysql")]
    pub fn generates_from(&self, name: &str) -> bool {
        let generated = self.columns.iter().filter(|column| column.is_generated());
        let mut words =
            generated.flat_map(|column| column.sql.split(|c: char| !c.is_alphanumeric()));
        self.column(name).is_some() && words.any(|word| word.eq_ignore_ascii_case(name))
    }

    /// Replaces the column of that name, or adds it.
    pub fn set_column(&mut self, column: Column) {
        let position = |name| self.columns.iter().position(|column| column.is_named(name));
        match (position(&column.name), column.after.and_then(position)) {
            (Some(at), _) => self.columns[at].sql = column.sql,
            (None, Some(before)) => self.columns.insert(before + 1, column),
            (None, None) => self.columns.push(column),
        }
    }

    /// Returns the CREATE TABLE statement, with `keys` after the constraints.
    pub fn create(&self, keys: impl Iterator<Item = String>) -> String {
        let columns = self.columns.iter().map(|column| format!("{} {}", column.name, column.sql));
        let items: Vec<_> = columns.chain(self.constraints.clone()).chain(keys).collect();
        let marker = self.marker.as_ref().map_or(String::new(), |marker| format!("{marker}\n  "));
        format!(
            "CREATE TABLE {} (\n  {marker}{}\n){};",
            self.name,
            items.join(",\n  "),
            self.options
        )
    }

    fn apply(&mut self, change: &Change, pick: fn(&Sql) -> &'static str) {
        let Change { name, after, .. } = *change;
        self.indexes.retain(|(index, _)| index != name);
        self.dropped_indexes.retain(|index| *index != name);
        match &change.action {
            Action::Column(sql) => {
                self.set_column(Column { name: name.into(), sql: pick(sql).into(), after });
            }
            Action::Index { columns } => self.indexes.push((name.into(), (*columns).into())),
            Action::DropIndex => self.dropped_indexes.push(name),
            Action::Trigger(sql) if pick(sql).is_empty() => {}
            Action::Trigger(sql) => {
                self.triggers.push((name.into(), format!("CREATE TRIGGER {name} {}", pick(sql))));
            }
        }
    }
}

pub fn one_line(sql: &str) -> String {
    sql.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Splits off the first word or quoted name.
fn split_name(sql: &str) -> (&str, &str) {
    let end = match sql.chars().next().and_then(closing_quote) {
        Some(quote) => sql[1..].find(quote).map(|at| at + 2),
        None => sql.find(|c: char| c.is_whitespace() || c == '('),
    };
    let (name, rest) = sql.split_at(end.unwrap_or(sql.len()));
    (name, rest.trim_start())
}

fn closing_quote(opening: char) -> Option<&'static str> {
    let quotes = [('\'', "'"), ('"', "\""), ('`', "`"), ('[', "]")];
    quotes.into_iter().find(|(quote, _)| *quote == opening).map(|(_, closing)| closing)
}

/// Returns the comma-separated items in the first pair of parentheses, without comments, and the
/// text after them.
pub fn split_list(sql: &str) -> (Vec<String>, &str) {
    let mut rest = sql.split_once('(').map_or("", |(_, rest)| rest);
    let mut items = Vec::new();
    let mut item = String::new();
    let mut depth = 0;
    while let Some(next) = rest.chars().next() {
        let length_through = |from: usize, end: &str| {
            rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len())
        };
        let (length, is_comment) = match closing_quote(next) {
            Some(quote) => (length_through(1, quote), false),
            None if rest.starts_with("--") => (length_through(2, "\n"), true),
            None if rest.starts_with("/*") => (length_through(2, "*/"), true),
            None => (next.len_utf8(), false),
        };
        let token = &rest[..length];
        rest = &rest[length..];
        if depth == 0 && matches!(token, "," | ")") {
            items.push(std::mem::take(&mut item).trim().to_owned());
            if token == ")" {
                break;
            }
        } else {
            depth += i32::from(token == "(") - i32::from(token == ")");
            item.push_str(if is_comment { " " } else { token });
        }
    }
    (items, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_do_not_end_a_column() {
        let sql = "CREATE TABLE T (a int, -- one, (\n \"b c\" text DEFAULT ',''),' /* ), */, \
                   d AS (min(a, 1)), PRIMARY KEY (a, d)) STRICT";
        let table = Table::parse("T", sql);
        assert_eq!(table.column("B C").unwrap().sql, "text DEFAULT ',''),'");
        assert!(table.columns.iter().map(Column::is_generated).eq([false, false, true]));
        assert_eq!(table.constraints, ["PRIMARY KEY (a, d)"]);
        assert_eq!(table.options, " STRICT");
    }
}

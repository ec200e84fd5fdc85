//! Compares a table with its definition, and builds the one ALTER that fixes it. Whatever the user
//! has added is kept: columns, their order, indexes, defaults, comments and the table's collation.

use super::column::{Column, TypeMatch, compare_types};
use super::table::ExistingTable;
use crate::catalog::TASK;
use crate::definition::{self, Table, split_list};
use crate::layout::{TableKind, TableState};

const EXACT_COLLATION: &str = "utf8mb4_bin";
/// The collation for a column of `Task` when neither it nor the table is in utf8mb4.
const FALLBACK_COLLATION: &str = "utf8mb4_general_ci";

/// The first column that Taskbell adds to `Task`. A user's table must have all the earlier ones.
const FIRST_ADDED_COLUMN: &str = "options";
/// A `Task` table that has all of these columns was created or adopted by Taskbell.
const ADOPTION_COLUMNS: [&str; 4] = ["openRound", "openRuns", "failedRuns", "declaration"];
/// An index that a new `Task` table gets, but that nothing depends on.
const OPTIONAL_INDEX: &str = "IX_Task_nextTriggerTime";

pub fn create(wanted: &Table) -> TableState {
    let keys = wanted.indexes.iter().map(|(name, columns)| format!("KEY {name} ({columns})"));
    TableState { name: wanted.name, statement: Some(wanted.create(keys)), ..TableState::default() }
}

/// Collects the differences of one table, and the clauses that fix them.
struct Alteration<'a> {
    found: &'a ExistingTable,
    state: TableState,
    clauses: Vec<String>,
    /// Clauses that are applied only if the table is copied anyway.
    cosmetic: Vec<String>,
    /// Statements that run after the ALTER and copy nothing.
    follow_up: String,
}

/// Compares an existing table with its definition.
pub fn compare(found: &ExistingTable, wanted: &Table) -> TableState {
    let name = wanted.name;
    // An adopted table keeps the user's comment, so it is recognized by its columns.
    let is_ours = if name == TASK { found.has_all(&ADOPTION_COLUMNS) } else { found.is_marked() };
    let kind = if is_ours { TableKind::Managed } else { TableKind::UserDefined };
    let state = TableState { name, kind, ..TableState::default() };
    if !is_ours && name != TASK {
        return state;
    }
    let mut alteration = Alteration {
        found,
        state,
        clauses: Vec::new(),
        cosmetic: Vec::new(),
        follow_up: String::new(),
    };
    alteration.compare_table(wanted);
    let Alteration { mut state, mut clauses, cosmetic, follow_up, .. } = alteration;
    if state.is_copied {
        clauses.extend(cosmetic);
    }
    if !clauses.is_empty() {
        state.statement =
            Some(format!("ALTER TABLE {name}\n  {};{follow_up}", clauses.join(",\n  ")));
    }
    if !is_ours {
        state.differences = vec!["Task is not adopted yet".into()];
    }
    state
}

impl Alteration<'_> {
    fn compare_table(&mut self, wanted: &Table) {
        let found = self.found;
        let name = wanted.name;
        if found.engine.is_empty() {
            self.state.faults.push(format!("{name} cannot be used, as it is a view"));
            return;
        }
        if found.engine != "InnoDB" {
            self.state.faults.push(format!("{name}'s engine is {}, not InnoDB", found.engine));
        }
        let key = found.key("PRIMARY");
        let wanted_key = primary_key(wanted);
        if !key.eq_ignore_ascii_case(&wanted_key) {
            self.state.faults.push(format!("{name}'s primary key is ({key}), not ({wanted_key})"));
        }
        let first_added =
            wanted.columns.iter().position(|column| column.name == FIRST_ADDED_COLUMN);
        let (user_columns, added) =
            wanted.columns.split_at(first_added.filter(|_| name == TASK).unwrap_or(0));
        let missing = user_columns
            .iter()
            .map(|column| column.name.as_str())
            .filter(|name| found.column(name).is_none());
        let missing = missing.collect::<Vec<_>>().join(", ");
        if !missing.is_empty() {
            let fault = format!("Task lacks {missing} (if it serves something else, rename it)");
            self.state.faults.push(fault);
        }
        for column in user_columns {
            if let Some(found) = found.column(&column.name) {
                self.compare_column(wanted, column, found);
            }
        }
        for column in added {
            match found.column(&column.name) {
                None => self.add_column(column),
                // A `groupId` that the user already has means the same as Taskbell's, so it is
                // kept.
                Some(_)
                    if self.state.kind == TableKind::UserDefined && column.name != "groupId" =>
                {
                    let fault = "has a name that Taskbell needs, so rename it";
                    self.state.faults.push(format!("Task.{} {fault}", column.name));
                }
                Some(found) => self.compare_column(wanted, column, found),
            }
        }
        self.compare_indexes(wanted);
    }

    fn add_column(&mut self, column: &definition::Column) {
        let mut wanted = Column::defined(column);
        wanted.collation = self.collation(&wanted, "");
        self.defer_expression_default(&mut wanted);
        let sql = if wanted.generated { column.sql.clone() } else { self.sql(&wanted) };
        let after = column.after.map_or(String::new(), |name| format!(" AFTER {name}"));
        self.clauses.push(format!("ADD {} {sql}{after}", column.name));
        self.state.differences.push(format!("{} lacks {}", self.state.name, column.name));
        self.state.is_copied = true;
    }

    fn compare_column(&mut self, table: &Table, column: &definition::Column, found: &Column) {
        let wanted = Column::defined(column);
        let mut fixed = found.clone();
        let mut differences = Vec::new();
        let mut faults = Vec::new();
        let mismatch = format!("is {}, not {}", found.kind, wanted.kind);
        match compare_types(&found.kind, &wanted.kind) {
            TypeMatch::Same => {}
            // A longer id would not fit the other tables.
            TypeMatch::Wider if wanted.name != "id" => {}
            TypeMatch::Wider | TypeMatch::Other => faults.push(mismatch),
            TypeMatch::Narrower => {
                fixed.kind = wanted.kind.clone();
                differences.push(mismatch);
            }
        }
        fixed.collation = self.collation(&wanted, &found.collation);
        if faults.is_empty() && fixed.collation != found.collation {
            differences.push(format!("is in {}, not {}", found.collation, fixed.collation));
            if fixed.collation == EXACT_COLLATION {
                self.state.inexact_columns.push((wanted.name.clone(), found.collation.clone()));
            }
        }
        match (found.nullable, wanted.nullable) {
            (true, false) => faults.push("must be NOT NULL".into()),
            (false, true) => {
                fixed.nullable = true;
                differences.push("does not allow NULL".into());
            }
            _ => {}
        }
        // An expression is missing if an upgrade was interrupted before its follow-up.
        let lacks_expression = wanted.has_expression_default() && !found.has_expression_default();
        if lacks_expression
            || (found.default.is_none() && !found.nullable && wanted.default.is_some())
        {
            fixed.default = wanted.default;
            differences.push("has no default".into());
        }
        if wanted.auto_increment && !found.auto_increment {
            fixed.auto_increment = true;
            differences.push("is not AUTO_INCREMENT".into());
        }
        match (found.generated, wanted.generated) {
            (true, false) => faults.push("must not be generated".into()),
            // Restoring a dump made for MySQL leaves the column invisible but not generated. A
            // visible column is the user's own, and holds their data.
            (false, true) if found.invisible => differences.push("is not generated".into()),
            (false, true) => faults.push("has a name that Taskbell needs, so rename it".into()),
            (true, true) if self.uses_missing_column(table, column) => {
                differences.push("is generated as in an earlier release".into());
            }
            _ => {}
        }
        if !differences.is_empty() {
            self.defer_expression_default(&mut fixed);
        }
        // MySQL's dumps put INVISIBLE in a versioned comment, which MariaDB skips, so restore it.
        fixed.invisible |= wanted.invisible;
        let sql = if wanted.generated { column.sql.clone() } else { self.sql(&fixed) };
        let clause = format!("MODIFY {} {sql}", found.name);
        if !differences.is_empty() {
            self.clauses.push(clause);
            self.state.is_copied = true;
        } else if fixed.invisible != found.invisible {
            self.cosmetic.push(clause);
        }
        let named = |text| format!("{}.{} {text}", self.state.name, wanted.name);
        self.state.differences.extend(differences.into_iter().map(named));
        self.state.faults.extend(faults.into_iter().map(named));
    }

    /// With the binary log on, MySQL rejects a default such as `(uuid())` in an ALTER that adds
    /// columns. So the default is set afterwards. That uses MODIFY, because dumps miss a default
    /// that SET DEFAULT added.
    fn defer_expression_default(&mut self, column: &mut Column) {
        if column.has_expression_default() {
            let (table, sql) = (self.state.name, self.sql(column));
            self.follow_up += &format!("\nALTER TABLE {table} MODIFY {} {sql};", column.name);
            column.default = None;
        }
    }

    /// Whether a generated column's wanted expression uses a column that the table lacks. If so,
    /// the table must have an older expression.
    fn uses_missing_column(&self, table: &Table, column: &definition::Column) -> bool {
        let mut words = column.sql.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| table.column(word).is_some() && self.found.column(word).is_none())
    }

    /// Returns the collation that a column should have, given its current one.
    fn collation(&self, wanted: &Column, found: &str) -> String {
        let choices = match self.state.name {
            _ if !wanted.holds_text() => return String::new(),
            TASK => [wanted.collation.as_str(), found, &self.found.collation, FALLBACK_COLLATION],
            _ => [EXACT_COLLATION; 4],
        };
        choices.into_iter().find(|choice| choice.starts_with("utf8mb4_")).unwrap_or_default().into()
    }

    fn sql(&self, column: &Column) -> String {
        column.sql(&self.found.collation)
    }

    fn compare_indexes(&mut self, wanted: &Table) {
        let table = wanted.name;
        for name in wanted.dropped_indexes.iter().filter(|name| !self.found.key(name).is_empty()) {
            self.clauses.push(format!("DROP KEY {name}"));
            self.state.differences.push(format!("{table} still has the index {name}"));
        }
        for (name, columns) in wanted.indexes.iter().filter(|(name, _)| name != OPTIONAL_INDEX) {
            let found = self.found.key(name);
            if found.eq_ignore_ascii_case(columns) {
                continue;
            }
            if !found.is_empty() {
                self.clauses.push(format!("DROP KEY {name}"));
            }
            self.clauses.push(format!("ADD KEY {name} ({columns})"));
            self.state.differences.push(format!("{table} lacks the index {name} ({columns})"));
        }
    }
}

fn primary_key(table: &Table) -> String {
    let inline = table.columns.iter().find(|column| column.sql.contains("PRIMARY KEY"));
    let listed = table.constraints.iter().find(|sql| sql.starts_with("PRIMARY KEY"));
    (inline.map(|column| column.name.clone()))
        .or(listed.map(|key| split_list(key).0.join(", ")))
        .unwrap_or_default()
}

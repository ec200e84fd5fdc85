//! How a table differs from its definition, and the one ALTER that mends it. Whatever its owner has
//! added is kept: columns, their order, indexes, defaults, comments and the table's collation.

use super::column::{Column, Fit, fit};
use crate::catalog::TASK;
use crate::definition::{self, Table, split_list};
use crate::layout::{Owner, TableState};

const EXACT: &str = "utf8mb4_bin";
/// For a column of `Task` that is not in utf8mb4, in a table that is not either.
const FALLBACK: &str = "utf8mb4_general_ci";

/// A user's `Task` has the columns before this one.
const FIRST_ADDED: &str = "options";
/// No table has all of these unless Taskbell added them.
const SIGNS_OF_ADOPTION: [&str; 4] = ["openRound", "openRuns", "failedRuns", "declaration"];
/// A new `Task` has it, but nothing depends on it.
const OPTIONAL_INDEX: &str = "IX_Task_nextTriggerTime";

pub struct Shape {
    /// Empty for a view.
    pub engine: String,
    pub collation: String,
    pub comment: String,
    pub columns: Vec<Column>,
    /// An index's name and one of its columns, in their order.
    pub key_parts: Vec<(String, String)>,
}

pub fn create(wanted: &Table) -> TableState {
    let keys = wanted.indexes.iter().map(|(name, columns)| format!("KEY {name} ({columns})"));
    TableState { name: wanted.name, statement: Some(wanted.create(keys)), ..TableState::default() }
}

/// A comparison under way.
struct Alteration<'a> {
    found: &'a Shape,
    state: TableState,
    clauses: Vec<String>,
    /// Clauses that are not worth a copy of their own.
    cosmetic: Vec<String>,
    /// Statements that follow the ALTER, and copy nothing.
    afterwards: String,
}

impl Shape {
    pub fn is_marked(&self) -> bool {
        self.comment.starts_with("Taskbell:")
    }

    pub fn has_all(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.column(name).is_some())
    }

    pub fn compare(&self, wanted: &Table) -> TableState {
        let name = wanted.name;
        // An adopted table keeps its owner's comment.
        let is_ours =
            if name == TASK { self.has_all(&SIGNS_OF_ADOPTION) } else { self.is_marked() };
        let owner = if is_ours { Owner::Taskbell } else { Owner::User };
        let state = TableState { name, owner, ..TableState::default() };
        if !is_ours && name != TASK {
            return state;
        }
        let (clauses, cosmetic, afterwards) = Default::default();
        let mut alteration = Alteration { found: self, state, clauses, cosmetic, afterwards };
        alteration.table(wanted);
        let Alteration { mut state, mut clauses, cosmetic, afterwards, .. } = alteration;
        if state.is_copied {
            clauses.extend(cosmetic);
        }
        if !clauses.is_empty() {
            state.statement =
                Some(format!("ALTER TABLE {name}\n  {};{afterwards}", clauses.join(",\n  ")));
        }
        if !is_ours {
            state.differences = vec!["Task is not adopted yet".into()];
        }
        state
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }

    fn key(&self, index: &str) -> String {
        let parts = self.key_parts.iter().filter(|(name, _)| name.eq_ignore_ascii_case(index));
        parts.map(|(_, column)| column.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl Alteration<'_> {
    fn table(&mut self, wanted: &Table) {
        let (found, name) = (self.found, wanted.name);
        if found.engine.is_empty() {
            return self.state.faults.push(format!("{name} cannot be used, as it is a view"));
        }
        if found.engine != "InnoDB" {
            self.state.faults.push(format!("{name}'s engine is {}, not InnoDB", found.engine));
        }
        let (key, wanted_key) = (found.key("PRIMARY"), primary_key(wanted));
        if !key.eq_ignore_ascii_case(&wanted_key) {
            self.state.faults.push(format!("{name}'s primary key is ({key}), not ({wanted_key})"));
        }
        let first_added = wanted.columns.iter().position(|it| it.name == FIRST_ADDED);
        let (users, added) =
            wanted.columns.split_at(first_added.filter(|_| name == TASK).unwrap_or(0));
        let missing = users.iter().map(|it| it.name.as_str()).filter(|it| !found.has_all(&[it]));
        let missing = missing.collect::<Vec<_>>().join(", ");
        if !missing.is_empty() {
            let fault = format!("Task lacks {missing} (if it serves something else, rename it)");
            self.state.faults.push(fault);
        }
        for column in users {
            if let Some(found) = found.column(&column.name) {
                self.mend_column(wanted, column, found);
            }
        }
        for column in added {
            match found.column(&column.name) {
                None => self.add_column(column),
                // A user's own `groupId` serves as it is meant to.
                Some(_) if self.state.owner == Owner::User && column.name != "groupId" => {
                    let fault = "has a name that Taskbell needs, so rename it";
                    self.state.faults.push(format!("Task.{} {fault}", column.name));
                }
                Some(found) => self.mend_column(wanted, column, found),
            }
        }
        self.indexes(wanted);
    }

    fn add_column(&mut self, column: &definition::Column) {
        let mut wanted = Column::defined(column);
        wanted.collation = self.collation(&wanted, "");
        let sql = if wanted.generated { column.sql.clone() } else { self.sql(&wanted) };
        let after = column.after.map_or(String::new(), |name| format!(" AFTER {name}"));
        self.clauses.push(format!("ADD {} {sql}{after}", column.name));
        self.state.differences.push(format!("{} lacks {}", self.state.name, column.name));
        self.state.is_copied = true;
    }

    fn mend_column(&mut self, table: &Table, column: &definition::Column, found: &Column) {
        let (wanted, mut mended) = (Column::defined(column), found.clone());
        let (mut differences, mut faults) = (Vec::new(), Vec::new());
        let mismatch = format!("is {}, not {}", found.kind, wanted.kind);
        match fit(&found.kind, &wanted.kind) {
            Fit::Same => {}
            // A longer id would not fit the other tables.
            Fit::Wider if wanted.name != "id" => {}
            Fit::Wider | Fit::Other => faults.push(mismatch),
            Fit::Narrower => {
                mended.kind = wanted.kind.clone();
                differences.push(mismatch);
            }
        }
        mended.collation = self.collation(&wanted, &found.collation);
        if faults.is_empty() && mended.collation != found.collation {
            differences.push(format!("is in {}, not {}", found.collation, mended.collation));
            if mended.collation == EXACT {
                self.state.loose_columns.push((wanted.name.clone(), found.collation.clone()));
            }
        }
        match (found.nullable, wanted.nullable) {
            (true, false) => faults.push("must be NOT NULL".into()),
            (false, true) => {
                mended.nullable = true;
                differences.push("does not allow NULL".into());
            }
            _ => {}
        }
        if found.default.is_none() && !found.nullable && wanted.default.is_some() {
            mended.default = wanted.default;
            differences.push("has no default".into());
        }
        if wanted.auto_increment && !found.auto_increment {
            mended.auto_increment = true;
            differences.push("is not AUTO_INCREMENT".into());
        }
        match (found.generated, wanted.generated) {
            (true, false) => faults.push("must not be generated".into()),
            // A dump for MySQL leaves it so. A visible one is the user's, with values of its own.
            (false, true) if found.invisible => differences.push("is not generated".into()),
            (false, true) => faults.push("has a name that Taskbell needs, so rename it".into()),
            (true, true) if self.uses_missing_column(table, column) => {
                differences.push("is generated as in an earlier release".into());
            }
            _ => {}
        }
        // With a binary log, MySQL refuses a default such as `(uuid())` in an ALTER that adds
        // columns. It comes back by MODIFY, since dumps would miss one from SET DEFAULT.
        let has_expression = mended.default.as_ref().is_some_and(|it| it.starts_with('('));
        if has_expression && !differences.is_empty() {
            let (table, name, sql) = (self.state.name, &found.name, self.sql(&mended));
            self.afterwards += &format!("\nALTER TABLE {table} MODIFY {name} {sql};");
            mended.default = None;
        }
        // MariaDB skips the comment in which MySQL's dumps say so.
        mended.invisible |= wanted.invisible;
        let sql = if wanted.generated { column.sql.clone() } else { self.sql(&mended) };
        let clause = format!("MODIFY {} {sql}", found.name);
        if !differences.is_empty() {
            self.clauses.push(clause);
            self.state.is_copied = true;
        } else if mended.invisible != found.invisible {
            self.cosmetic.push(clause);
        }
        let named = |text| format!("{}.{} {text}", self.state.name, wanted.name);
        self.state.differences.extend(differences.into_iter().map(named));
        self.state.faults.extend(faults.into_iter().map(named));
    }

    /// If so, the expression that the table has cannot be the wanted one.
    fn uses_missing_column(&self, table: &Table, column: &definition::Column) -> bool {
        let mut words = column.sql.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| table.column(word).is_some() && self.found.column(word).is_none())
    }

    /// The collation that a column is to have, given the one that it has.
    fn collation(&self, wanted: &Column, found: &str) -> String {
        let choices = match self.state.name {
            _ if !wanted.holds_text() => return String::new(),
            TASK => [wanted.collation.as_str(), found, &self.found.collation, FALLBACK],
            _ => [EXACT; 4],
        };
        choices.into_iter().find(|it| it.starts_with("utf8mb4_")).unwrap_or_default().into()
    }

    fn sql(&self, column: &Column) -> String {
        column.sql(&self.found.collation)
    }

    fn indexes(&mut self, wanted: &Table) {
        let table = wanted.name;
        for name in wanted.dropped_indexes.iter().filter(|it| !self.found.key(it).is_empty()) {
            self.clauses.push(format!("DROP KEY {name}"));
            self.state.differences.push(format!("{table} still has the index {name}"));
        }
        for (name, columns) in wanted.indexes.iter().filter(|(name, _)| name != OPTIONAL_INDEX) {
            let found = self.found.key(name);
            if found.eq_ignore_ascii_case(columns) {
                continue;
            }
            self.clauses.extend((!found.is_empty()).then(|| format!("DROP KEY {name}")));
            self.clauses.push(format!("ADD KEY {name} ({columns})"));
            self.state.differences.push(format!("{table} lacks the index {name} ({columns})"));
        }
    }
}

fn primary_key(table: &Table) -> String {
    let inline = table.columns.iter().find(|column| column.sql.contains("PRIMARY KEY"));
    let listed = table.constraints.iter().find(|it| it.starts_with("PRIMARY KEY"));
    (inline.map(|column| column.name.clone()))
        .or(listed.map(|key| split_list(key).0.join(", ")))
        .unwrap_or_default()
}

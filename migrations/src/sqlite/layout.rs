//! Compares the tables with their definitions. SQLite cannot alter a column, so a table that
//! differs is rebuilt, keeping the columns, indexes and triggers that the user has added.

use crate::catalog::TASK;
use crate::definition::{self, Table, one_line};
use crate::layout::{Layout, TableKind, TableState, TextRow, rows_tagged};

pub fn query() -> String {
    "SELECT 'object', type, name, tbl_name, sql FROM sqlite_master \
     WHERE tbl_name LIKE 'Task%' AND sql IS NOT NULL"
        .into()
}

/// An index or a trigger.
struct Object {
    kind: String,
    name: String,
    sql: String,
}

pub fn compare(rows: &[TextRow]) -> Layout {
    let tables = definition::tables(|sql| sql.sqlite);
    Layout {
        tables: tables.iter().map(|table| compare_table(rows, table)).collect(),
        faults: Vec::new(),
    }
}

fn compare_table(rows: &[TextRow], wanted: &Table) -> TableState {
    let name = wanted.name;
    let mut state = TableState { name, ..TableState::default() };
    let ours = objects(wanted);
    let (table, found): (Vec<_>, Vec<_>) = rows_tagged(rows, "object")
        .filter(|[_, _, table, _]| table.eq_ignore_ascii_case(name))
        .map(|[kind, name, _, sql]| Object {
            kind: kind.into(),
            name: name.into(),
            sql: sql.into(),
        })
        .partition(|object| object.name.eq_ignore_ascii_case(name));
    let Some(old) = table.first().map(|table| Table::parse(name, &table.sql)) else {
        let statements =
            [wanted.create(std::iter::empty())].into_iter().chain(create_statements(&ours));
        state.statement = Some(statements.collect::<Vec<_>>().join("\n"));
        return state;
    };
    if old.marker.is_none() {
        state.kind = TableKind::UserDefined;
        if name == TASK {
            state.faults.push(NOT_ADOPTED.into());
        }
        return state;
    }
    state.kind = TableKind::Managed;
    let new = fix_columns(&old, wanted, &mut state);
    let mut statements = Vec::new();
    let is_dropped = |object: &Object| wanted.dropped_indexes.contains(&object.name.as_str());
    for Object { name: index, .. } in found.iter().filter(|existing| is_dropped(existing)) {
        state.differences.push(format!("{name} still has the index {index}"));
        statements.push(format!("DROP INDEX {index};"));
    }
    for object in &ours {
        let same_name = found.iter().find(|existing| existing.name == object.name);
        if same_name.is_none_or(|existing| one_line(&existing.sql) != one_line(&object.sql)) {
            state.differences.push(format!("{name} lacks the {} {}", object.kind, object.name));
            if let Some(old) = same_name {
                statements.push(format!("DROP {} {};", old.kind.to_uppercase(), old.name));
            }
            statements.extend(create_statements([object]));
        }
    }
    if state.is_copied {
        let is_users = |existing: &&Object| {
            !is_dropped(existing) && ours.iter().all(|our| our.name != existing.name)
        };
        statements = rebuild(&old, &new);
        statements.extend(create_statements(ours.iter().chain(found.iter().filter(is_users))));
    }
    state.statement = (!statements.is_empty()).then(|| statements.join("\n"));
    state
}

const NOT_ADOPTED: &str = "Task is not Taskbell's, and on SQLite it cannot be adopted, so rename it, \
    drop its indexes, run `taskbell migrate`, and copy its rows with INSERT INTO Task (…) SELECT";

/// Records how the columns differ in `state`, and returns the table with them fixed.
fn fix_columns(old: &Table, wanted: &Table, state: &mut TableState) -> Table {
    let mut new = old.clone();
    let table = wanted.name;
    for column in &wanted.columns {
        let name = &column.name;
        let sql = one_line(&column.sql);
        if column.is_generated() && old.column(name).is_some_and(|found| !found.is_generated()) {
            state
                .faults
                .push(format!("{table}.{name} has a name that Taskbell needs, so rename it"));
        }
        match old.column(name).map(|found| one_line(&found.sql)) {
            Some(found) if found == sql => continue,
            Some(found) if found.contains("COLLATE NOCASE") && !sql.contains("NOCASE") => {
                state.differences.push(format!("{table}.{name} is in NOCASE, not BINARY"));
                state.inexact_columns.push((name.clone(), "NOCASE".into()));
            }
            Some(found) => state.differences.push(format!("{table}.{name} is {found}, not {sql}")),
            None => state.differences.push(format!("{table} lacks {name}")),
        }
        new.set_column(column.clone());
        state.is_copied = true;
    }
    new
}

/// Returns the statements that rename the old table and copy its rows into a new one. The session's
/// pragmas stop views and foreign keys from following the rename.
fn rebuild(old: &Table, new: &Table) -> Vec<String> {
    let name = new.name;
    let old_name = format!("{name}_before_migration");
    let kept = new.columns.iter().filter(|column| !column.is_generated());
    let kept = kept.map(|column| column.name.as_str());
    let kept: Vec<_> =
        kept.filter(|name| old.columns.iter().any(|column| column.name == *name)).collect();
    let kept = kept.join(", ");
    vec![
        format!("ALTER TABLE {name} RENAME TO {old_name};"),
        new.create(std::iter::empty()),
        // Keep the AUTOINCREMENT counter. It may be past the last row, and an id must not be
        // reused.
        format!("UPDATE sqlite_sequence SET name = '{name}' WHERE name = '{old_name}';"),
        format!("INSERT INTO {name} ({kept})\n  SELECT {kept} FROM {old_name};"),
        format!("DROP TABLE {old_name};"),
    ]
}

fn objects(table: &Table) -> Vec<Object> {
    let indexes = table.indexes.iter().map(|(name, columns)| Object {
        kind: "index".into(),
        name: name.clone(),
        sql: format!("CREATE INDEX {name} ON {} ({columns})", table.name),
    });
    let triggers = (table.triggers.iter().cloned()).map(|(name, sql)| Object {
        kind: "trigger".into(),
        name,
        sql,
    });
    indexes.chain(triggers).collect()
}

fn create_statements<'a>(
    objects: impl IntoIterator<Item = &'a Object>,
) -> impl Iterator<Item = String> {
    objects.into_iter().map(|object| format!("{};", object.sql))
}

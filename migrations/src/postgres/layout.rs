//! Compares the tables in the first schema of the search path with their definitions.

use super::definition::{self, Object, PostgresTable};
use crate::catalog::{MIGRATION_TABLE_NAME, TASK};
use crate::definition::{Column, one_line};
use crate::layout::{Layout, TableKind, TableState, TextRow, rows_tagged};

/// A schema with a role's name, such as `taskbell`, would hide the user's table from that role.
const NOT_ADOPTED: &str = "the table task is not Taskbell's, and on PostgreSQL it cannot be adopted, \
    so rename it, or give Taskbell a schema of its own with ?search_path=jobs in database_url, \
    and name your table with its schema in handlers";

/// Taskbell's own tables are known by the name of their primary key, which every dump keeps.
pub fn query() -> String {
    const SCHEMA: &str = "(SELECT oid FROM pg_namespace WHERE nspname = current_schema())";
    let tables = format!("c.relnamespace = {SCHEMA} AND c.relname LIKE 'task%'");
    format!(
        "SELECT 'encoding', current_setting('server_encoding');
         SELECT 'elsewhere', first, n.nspname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace, \
           btrim(split_part(current_setting('search_path'), ',', 1), ' \"') AS first \
           WHERE c.oid = to_regclass('Taskbell_Task') AND lower(first) NOT IN ('$user', lower(n.nspname));
         SELECT 'column', c.relname, a.attname, format_type(a.atttypid, a.atttypmod), \
           a.attgenerated, l.collname FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid \
           LEFT JOIN pg_collation AS l ON l.oid = a.attcollation \
           WHERE {tables} AND a.attnum > 0 AND NOT a.attisdropped;
         SELECT 'index', x.relname FROM pg_class AS c JOIN pg_index AS i ON i.indrelid = c.oid \
           JOIN pg_class AS x ON x.oid = i.indexrelid WHERE {tables} AND i.indisvalid;
         SELECT 'sequence', c.relname FROM pg_class AS c WHERE {tables} AND c.relkind = 'S';
         SELECT 'view', c.relname FROM pg_class AS c WHERE {tables} AND c.relkind = 'm';
         SELECT 'function', proname FROM pg_proc \
           WHERE pronamespace = {SCHEMA} AND proname LIKE 'taskbell%'"
    )
}

pub fn compare(rows: &[TextRow]) -> Layout {
    let mut tables = Vec::from_iter(definition::tables().iter().map(|it| compare_table(rows, it)));
    // The first table's statement runs first, so it creates what the others need.
    let first = tables.iter_mut().find(|table| table.name == MIGRATION_TABLE_NAME);
    let first = first.expect("the table should be in the catalog");
    let mut missing = definition::shared_objects();
    missing.retain(|object| !exists(rows, object));
    if first.kind == TableKind::Managed {
        let lacking = |it: &Object| format!("the schema lacks the {} {}", it.kind, it.name);
        first.differences.extend(missing.iter().map(lacking));
    }
    first.statement = joined(missing.into_iter().map(|it| it.sql).chain(first.statement.take()));

    let encodings = rows_tagged(rows, "encoding").filter(|[encoding]| *encoding != "UTF8");
    let faults = encodings.map(|[name]| {
        format!(
            "the database's encoding is {name}, so use one that was created with ENCODING 'UTF8'"
        )
    });
    // PostgreSQL skips a schema that is missing or forbidden, and would find another app's tables.
    let elsewhere = rows_tagged(rows, "elsewhere").map(|[first, found]| {
        format!(
            "the search path starts with {first}, but finds Taskbell's tables in {found}, so put \
             the app's schema first in search_path in database_url, migrate it, and grant USAGE on it"
        )
    });
    Layout { tables, faults: faults.chain(elsewhere).collect() }
}

fn exists(rows: &[TextRow], object: &Object) -> bool {
    has(rows, &object.kind, &object.name)
}

fn has(rows: &[TextRow], kind: &str, name: &str) -> bool {
    rows_tagged(rows, kind).any(|[found]| found == name.to_lowercase())
}

fn joined(statements: impl IntoIterator<Item = String>) -> Option<String> {
    Some(Vec::from_iter(statements).join("\n\n")).filter(|sql| !sql.is_empty())
}

fn compare_table(rows: &[TextRow], wanted: &PostgresTable) -> TableState {
    let name = wanted.table.name;
    let mut state = TableState { name, ..TableState::default() };
    let stored_name = name.to_lowercase();
    let found: Vec<_> =
        rows_tagged(rows, "column").filter(|row: &[&str; 5]| row[0] == stored_name).collect();
    if found.is_empty() {
        state.statement = Some(wanted.sql.into());
        return state;
    }
    if !has(rows, "index", &format!("Taskbell_{name}")) {
        state.kind = TableKind::UserDefined;
        state.faults.extend((name == TASK).then(|| NOT_ADOPTED.into()));
        return state;
    }
    state.kind = TableKind::Managed;
    let mut added = Vec::new();
    for column in &wanted.table.columns {
        let Column { name: column_name, sql, .. } = column;
        match found.iter().find(|[_, found, ..]| *found == column_name.to_lowercase()) {
            Some([_, _, stored_type, generated, collation]) => {
                let fault = column_fault(column, stored_type, !generated.is_empty(), collation);
                state.faults.extend(fault.map(|fault| format!("{name}.{column_name} {fault}")));
            }
            None => {
                state.differences.push(format!("{name} lacks {column_name}"));
                state.is_copied = true;
                added.push(format!("ADD {column_name} {}", one_line(sql)));
            }
        }
    }
    let mut statements = Vec::new();
    if !added.is_empty() {
        statements.push(format!("ALTER TABLE {name}\n  {};", added.join(",\n  ")));
    }
    for index in wanted.indexes.iter().filter(|index| !exists(rows, index)) {
        state.differences.push(format!("{name} lacks the index {}", index.name));
        // A failed CREATE INDEX CONCURRENTLY leaves an invalid one.
        statements.push(format!("DROP INDEX IF EXISTS {};\n{}", index.name, index.sql));
    }
    state.statement = joined(statements);
    state
}

/// Says what is wrong with a column that a user has changed. A change of type is left to the user,
/// because it could lose data.
fn column_fault(
    wanted: &Column,
    stored_type: &str,
    is_generated: bool,
    collation: &str,
) -> Option<String> {
    let wanted_type = wanted.sql.split(' ').next().unwrap_or_default();
    let stored_type = stored_type
        .replace("character varying", "varchar")
        .replace("timestamp(3) with time zone", "timestamptz(3)");
    if wanted.is_generated() && !is_generated {
        Some("has a name that Taskbell needs, so rename it".into())
    } else if stored_type != wanted_type {
        Some(format!("is {stored_type}, so change it back to {wanted_type}"))
    } else if wanted.sql.contains("COLLATE \"C\"") && collation != "C" {
        Some(format!("has the collation {collation}, so change it back to \"C\""))
    } else {
        None
    }
}

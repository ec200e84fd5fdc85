//! Reads the tables from the information schema and compares them with their definitions.

use super::column::Column;
use super::table::ExistingTable;
use super::{alter, quote};
use crate::catalog::TASK;
use crate::definition::{self, Table};
use crate::engine::Database;
use crate::error::Error;
use crate::layout::{Layout, TableState, TextRow, rows_tagged};

pub fn query() -> String {
    let names: Vec<_> =
        tables().iter().map(|table| format!("'{}'", table.name.to_lowercase())).collect();
    describe_query(&format!("LOWER(TABLE_NAME) IN ({})", names.join(", ")), TASK)
}

/// Reads one column of any table, including the user's.
pub async fn read_column(db: &mut dyn Database, table: &str, name: &str) -> Result<Column, Error> {
    let rows = db.run(&describe_query(&format!("TABLE_NAME = {}", quote(table)), table)).await?;
    let column = read_table(&rows, table).and_then(|found| found.column(name).cloned());
    let statement = format!("SHOW COLUMNS FROM {table}");
    column.ok_or(Error::Statement { statement, cause: sqlx::Error::ColumnNotFound(name.into()) })
}

/// Returns the statements that describe the tables matching the condition `tables`. CHECKs are read
/// only for the table `with_checks`, because MariaDB would otherwise open all of the app's tables.
fn describe_query(tables: &str, with_checks: &str) -> String {
    let with_checks = quote(with_checks);
    let ours = format!("TABLE_SCHEMA = DATABASE() AND {tables}");
    format!(
        "SELECT 'server', VERSION(), @@lower_case_table_names, @@log_bin, @@binlog_format;\n\
         SELECT 'table', TABLE_NAME, ENGINE, TABLE_COLLATION, TABLE_COMMENT \
           FROM information_schema.TABLES WHERE {ours};\n\
         SELECT 'column', TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLLATION_NAME, \
           COLUMN_DEFAULT IS NULL, COLUMN_DEFAULT, EXTRA, COLUMN_COMMENT \
           FROM information_schema.COLUMNS WHERE {ours} ORDER BY ORDINAL_POSITION;\n\
         SELECT 'key', TABLE_NAME, INDEX_NAME, COLUMN_NAME, SUB_PART \
           FROM information_schema.STATISTICS WHERE {ours} ORDER BY SEQ_IN_INDEX;\n\
         SELECT 'check' /*M! , TABLE_NAME, CONSTRAINT_NAME, CHECK_CLAUSE \
           FROM information_schema.CHECK_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE() \
           AND TABLE_NAME = {with_checks} AND LEVEL = 'Column' */"
    )
}

pub fn tables() -> Vec<Table> {
    definition::tables(|sql| sql.mysql)
}

pub fn compare(rows: &[TextRow]) -> Layout {
    let [_, lower_case, log_bin, binlog_format] =
        rows_tagged(rows, "server").next().unwrap_or([""; 4]);
    let mut layout = Layout::default();
    let mut renames = Vec::new();
    if matches!(log_bin, "1" | "ON") && binlog_format == "STATEMENT" {
        layout.faults.push(
            "binlog_format is STATEMENT, which cannot log writes at READ COMMITTED, so set it to \
             ROW or MIXED"
                .into(),
        );
    }
    for wanted in tables() {
        let in_lower_case = wanted.name.to_lowercase();
        layout.tables.push(
            match (read_table(rows, wanted.name), read_table(rows, &in_lower_case)) {
                (Some(found), _) => alter::compare(&found, &wanted),
                (None, Some(found)) if lower_case != "0" => alter::compare(&found, &wanted),
                // Creating a new table would leave the rows of this one unused, so ask for a rename.
                (None, Some(found)) if found.resembles(wanted.name) => {
                    renames.push(format!("{in_lower_case} TO {}", wanted.name));
                    TableState { name: wanted.name, ..TableState::default() }
                }
                (None, _) => alter::create(&wanted),
            },
        );
    }
    if !renames.is_empty() {
        layout.faults.push(format!(
            "tables are named in lower case, as in a dump from a server with \
             lower_case_table_names, so run `RENAME TABLE {}`",
            renames.join(", ")
        ));
    }
    layout
}

fn read_table(rows: &[TextRow], table: &str) -> Option<ExistingTable> {
    let is_mariadb = rows_tagged(rows, "server").any(|[version]| version.contains("MariaDB"));
    let [_, engine, collation, comment] = rows_tagged(rows, "table").find(|row| row[0] == table)?;
    let columns = rows_tagged(rows, "column").filter(|row| row[0] == table).map(|row| {
        let [_, name, kind, nullable, collation, lacks_default, default, extra, comment] = row;
        Column {
            name: name.into(),
            kind: kind.into(),
            nullable: nullable == "YES",
            collation: collation.into(),
            default: (lacks_default == "0").then(|| default_as_sql(default, extra, is_mariadb)),
            auto_increment: extra.contains("auto_increment"),
            invisible: extra.contains("INVISIBLE"),
            generated: extra.contains(" GENERATED"),
            comment: comment.into(),
            check: rows_tagged(rows, "check")
                .find(|[of_table, of_column, _]| (*of_table, *of_column) == (table, name))
                .map(|[.., clause]| clause.into()),
        }
    });
    let keys =
        rows_tagged(rows, "key").filter(|row| row[0] == table).map(|[_, index, column, part]| {
            (
                index.into(),
                if part.is_empty() { column.into() } else { format!("{column}({part})") },
            )
        });
    Some(ExistingTable {
        engine: engine.into(),
        collation: collation.into(),
        comment: comment.into(),
        columns: columns.collect(),
        key_parts: keys.collect(),
    })
}

/// Converts a column's default to SQL. MariaDB reports it as SQL already, and MySQL as a bare
/// value.
fn default_as_sql(default: &str, extra: &str, is_mariadb: bool) -> String {
    if is_mariadb && default.starts_with("utc_timestamp") {
        // MariaDB drops the parentheses around a single function.
        format!("({default})")
    } else if is_mariadb || default.starts_with("CURRENT_TIMESTAMP") {
        default.into()
    } else if extra.contains("DEFAULT_GENERATED") {
        format!("({})", default.replace("\\'", "'"))
    } else {
        quote(default)
    }
}

//! Rewrites references to tasks so that they match `Task.id` exactly. Ids used to be compared
//! ignoring case, and a reference in another case would lose its task after the upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::catalog::{ID_COLUMNS, TASK};
use crate::engine::{Database, ExactIds, IdColumn};
use crate::error::Error;
use crate::layout::{Layout, TableKind};

const PAGE_SIZE: usize = 500;

/// Returns the statements that fix all inexact ids. They must run before any table is altered,
/// because only the old collation can match such an id to its task.
pub async fn plan_fixes(db: &mut dyn Database, layout: &Layout) -> Result<Vec<String>, Error> {
    let task = layout.table(TASK);
    let mut statements = Vec::new();
    if task.kind == TableKind::Missing {
        return Ok(statements);
    }
    if let Some(collation) = layout.table("TaskLink").inexact_collation("parentId") {
        statements =
            plan_after_option_fixes(db, collation, task.inexact_collation("id").is_some()).await?;
    }
    for (table, name) in ID_COLUMNS {
        if let Some(collation) = layout.table(table).inexact_collation(name) {
            let compares_like_task = task.inexact_collation("id") == Some(collation);
            let column = IdColumn { table, name, collation, compares_like_task };
            statements.extend(plan_column_fix(db, &column).await?);
        }
    }
    Ok(statements)
}

/// Returns the UPDATE that fixes a column, or `None` if no row needs it. Most upgrades therefore
/// need no UPDATE grant.
pub async fn plan_column_fix(
    db: &mut dyn Database,
    column: &IdColumn<'_>,
) -> Result<Option<String>, Error> {
    let fix = (sql_of(db).id_fix)(column);
    Ok(db.value(&fix.select).await?.map(|_| fix.update))
}

fn sql_of(db: &dyn Database) -> &'static ExactIds {
    db.dialect().exact_ids.as_ref().expect("only such an engine should report an inexact column")
}

/// Returns the UPDATEs that fix the parent ids in each task's `after` option.
async fn plan_after_option_fixes(
    db: &mut dyn Database,
    collation: &str,
    task_id_is_inexact: bool,
) -> Result<Vec<String>, Error> {
    let quote = sql_of(db).quote;
    let mut statements = Vec::new();
    let mut next_page = String::new();
    loop {
        let sql = format!(
            "SELECT id, options FROM Task WHERE options LIKE '%after%' {next_page} \
             ORDER BY id LIMIT {PAGE_SIZE}"
        );
        let tasks = db.run(&sql).await?;
        let Some(last) = tasks.last() else { return Ok(statements) };
        next_page = format!("AND id > {}", quote(&last[0]));
        let lists: Vec<_> =
            tasks.iter().filter_map(|row| Some((row, find_after_option(&row[1])?))).collect();
        let referenced = lists.iter().flat_map(|(_, (_, list))| ids(list)).collect();
        let collate =
            if task_id_is_inexact { String::new() } else { format!("COLLATE {collation}") };
        let exact_ids = find_exact_ids(db, referenced, &collate).await?;
        for (row, (span, list)) in &lists {
            if !ids(list).any(|id| exact_ids.contains_key(id)) {
                continue;
            }
            let mut options = row[1].clone();
            options.replace_range(span.clone(), &with_exact_ids(list, &exact_ids).to_string());
            let [id, old, new] = [&row[0], &row[1], &options].map(|text| quote(text));
            // A task's first `TaskLink` row keeps a copy of its options.
            for (table, key) in [("TaskLink", "childId"), (TASK, "id")] {
                statements.push(format!(
                    "UPDATE {table}\n  SET options = {new}\n  WHERE {key} = {id} AND options = {old};"
                ));
            }
        }
    }
}

/// Maps each id that matches a task only under the old collation to that task's exact id.
async fn find_exact_ids(
    db: &mut dyn Database,
    mut referenced: BTreeSet<&str>,
    collate: &str,
) -> Result<BTreeMap<String, String>, Error> {
    let quote = sql_of(db).quote;
    let literals: Vec<_> = referenced.iter().map(|id| quote(id)).collect();
    for chunk in literals.chunks(PAGE_SIZE) {
        let sql = format!("SELECT id\n FROM Task WHERE id IN ({})", chunk.join(", "));
        for id in db.run(&sql).await?.concat() {
            referenced.remove(id.as_str());
        }
    }
    let lookup =
        |id: String| format!("SELECT {id}, id FROM Task WHERE id = {id} {collate} LIMIT 1;");
    let lookups: Vec<_> = referenced.into_iter().map(quote).map(lookup).collect();
    let mut exact_ids = BTreeMap::new();
    for chunk in lookups.chunks(PAGE_SIZE) {
        let rows = db.run(&chunk.join("\n")).await?;
        exact_ids.extend(rows.into_iter().map(|row| (row[0].clone(), row[1].clone())));
    }
    Ok(exact_ids)
}

/// Returns the byte range and value of `after`, so that it can be replaced without reformatting the
/// other options.
fn find_after_option(options: &str) -> Option<(Range<usize>, Value)> {
    let object = options.get(options.find('{')?..=options.rfind('}')?)?;
    let list =
        serde_json::from_str::<BTreeMap<String, &RawValue>>(object).ok()?.get("after")?.get();
    let start = list.as_ptr().addr() - options.as_ptr().addr();
    Some((start..start + list.len(), serde_json::from_str(list).ok()?))
}

fn ids(list: &Value) -> impl Iterator<Item = &str> {
    let list = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
    list.iter().filter_map(Value::as_str)
}

fn with_exact_ids(list: &Value, exact_ids: &BTreeMap<String, String>) -> Value {
    match list {
        Value::Array(ids) => ids.iter().map(|id| with_exact_ids(id, exact_ids)).collect(),
        Value::String(id) => exact_ids.get(id).unwrap_or(id).as_str().into(),
        other => other.clone(),
    }
}

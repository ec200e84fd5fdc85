//! Converts the rows of XXL-JOB's `xxl_job_info` to tasks for its executors.

mod chains;
mod row;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use taskbell_backends::store::admin::XxlJobs;
use taskbell_core::name::Name;
use taskbell_core::task::Invalid;

use self::chains::Chains;
pub use self::row::Row;
use super::ids::ReadableId;
use super::{Draft, ImportOptions, Plan, Timing, quartz_cron};
use crate::remote::xxl_job::protocol::UNSAFE_SAMPLE_HANDLERS;

/// The columns that are read. Up to 2.2 the schedule is `job_cron`, and later `schedule_…`. The
/// newest releases call `job_desc` `name`.
#[rustfmt::skip]
pub const COLUMNS: [&str; 21] = [
    "id", "job_group", "job_desc", "author", "alarm_email", "job_cron", "schedule_type",
    "schedule_conf", "misfire_strategy", "executor_route_strategy", "executor_handler",
    "executor_param", "executor_block_strategy", "executor_timeout", "executor_fail_retry_count",
    "glue_type", "child_jobid", "trigger_status", "trigger_next_time", "schedule_timezone",
    "name",
];
#[rustfmt::skip]
const UNREAD: [&str; 6] =
    ["add_time", "update_time", "trigger_last_time", "glue_source", "glue_remark", "glue_updatetime"];

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// All columns of `xxl_job_info`.
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

impl From<XxlJobs> for Table {
    fn from(jobs: XxlJobs) -> Self {
        Self { columns: jobs.columns, rows: jobs.rows.into_iter().map(Row).collect() }
    }
}

/// Converts the jobs of `executors`, or all jobs if that is empty.
pub fn read(table: &Table, executors: &[Name], setup: &ImportOptions) -> Plan {
    let mut plan = Plan::default();
    let chains = Chains::of(&table.rows);
    let is_known = |column: &str| COLUMNS.contains(&column) || UNREAD.contains(&column);
    for column in table.columns.iter().filter(|column| !is_known(column)) {
        plan.note("xxl_job_info", column, "is a column that the import does not know");
    }
    let has = |name: &str| table.columns.iter().any(|column| column == name);
    if !has("trigger_status") || !(has("job_cron") || has("schedule_conf")) {
        let cause =
            "expected trigger_status, and job_cron or schedule_conf, as from XXL-JOB 2.1 on";
        plan.add_error("xxl_job_info", Invalid::new("columns", cause));
        return plan;
    }
    reject_unknown(executors, &table.rows, &mut plan);
    let (chosen, others): (Vec<_>, Vec<_>) = (table.rows.iter())
        .partition(|row| executors.is_empty() || executors.contains(&row.executor()));
    for row in &chosen {
        let place = row.place();
        let handler = row.text("executor_handler");
        if !["BEAN", ""].contains(&row.text("glue_type")) {
            plan.skip(&place, "glue_type", "GLUE source never goes in a row; make it a handler");
        } else if UNSAFE_SAMPLE_HANDLERS.contains(&handler) {
            let reason = "a command or URL never goes in a row; make it a [handlers] entry";
            plan.skip(&place, "executor_handler", reason);
        } else if row.text("app_name").is_empty() {
            plan.skip(&place, "job_group", "its executor is not in xxl_job_group");
        } else if let Err(error) = add(row, &chains, setup, &mut plan) {
            plan.add_error(&place, error);
        }
    }
    add_readable_ids(&table.rows, &chains, setup, &mut plan);
    note_absent_children(&chosen, &others, &mut plan);
    plan
}

fn reject_unknown(executors: &[Name], rows: &[Row], plan: &mut Plan) {
    let known: BTreeSet<_> = rows.iter().map(Row::executor).collect();
    let names: Vec<_> = known.iter().map(Name::as_str).filter(|name| !name.is_empty()).collect();
    for name in executors.iter().filter(|name| !known.contains(name)) {
        let cause = format!("{name} has no jobs; those that have are: {}", names.join(", "));
        plan.add_error("xxl_job_group", Invalid::new("--executor", cause));
    }
}

fn add(row: &Row, chains: &Chains, setup: &ImportOptions, plan: &mut Plan) -> Result<(), Invalid> {
    if row.text("executor_handler").is_empty() {
        return Err(Invalid::new("executor_handler", "is blank"));
    }
    let id = row.text("id");
    let place = row.place();
    let task_id = |name| generated_id(name, setup);
    let tasks = chains.tasks(id);
    note_chain_differences(row, &tasks, chains, plan);
    row.note_losses(plan);
    // An executor runs a job's triggers one at a time, so the job's tasks share a mutex. A
    // broadcast gets none, because it would also serialize the shards.
    let mutex = (tasks.len() > 1 && !row.is_broadcast()).then(|| task_id(id));
    let errors = plan.errors.len();
    for (name, parent) in tasks {
        let timing =
            parent.map_or_else(|| row.timing(), |parent| Ok(Timing::After(task_id(parent))))?;
        let mut draft = Draft {
            zone: Some(row.text("schedule_timezone").to_owned()).filter(|zone| !zone.is_empty()),
            data: Some(row.data()),
            options: row.options(),
            mutex: mutex.clone(),
            is_disabled: parent.is_none() && !row.is_started(),
            ..Draft::new(task_id(name), row.text("app_name").into(), timing)
        };
        quartz_cron::rewrite(&mut draft, &place, plan)?;
        if row.discards_later_triggers() {
            draft.options.misfire_after = draft.timing.short_misfire_threshold();
        }
        plan.add(&place, draft, setup);
        if plan.errors.len() > errors {
            break;
        }
    }
    Ok(())
}

fn note_chain_differences(
    row: &Row,
    tasks: &[(&str, Option<&str>)],
    chains: &Chains,
    plan: &mut Plan,
) {
    let mut note = |setting: &str, reason: &str| plan.note(&row.place(), setting, reason);
    if tasks.iter().all(|(_, parent)| parent.is_some()) && row.timing() != Ok(Timing::OnRequest) {
        note("schedule", "is stopped, and the task runs after its parent instead");
    }
    if tasks.len() > 1 {
        let overlap = if row.is_broadcast() { "they may overlap" } else { "they share a mutex" };
        let reason = "it has several triggers, so it gets a task for each: edit or pause them all";
        note("one id", &format!("{reason}; {overlap}"));
    }
    for (parent, reason) in chains.lost_parents(row.text("id")) {
        note(&format!("child_jobid of {parent}"), reason);
    }
    if row.is_broadcast() && row.children().next().is_some() {
        let reason = "a child runs once, when all shards have succeeded, and not once for each";
        note("child_jobid", reason);
    }
}

/// Proposes the handler's name and the job's number for each task, and for each parent of one.
fn add_readable_ids(rows: &[Row], chains: &Chains, setup: &ImportOptions, plan: &mut Plan) {
    let parents = plan.jobs.iter().filter_map(|job| match &job.timing {
        Timing::After(parent) => Some(parent),
        _ => None,
    });
    let needed: BTreeSet<_> = plan.jobs.iter().map(|job| &job.id).chain(parents).collect();
    for row in rows {
        let handler = row.text("executor_handler");
        for (name, _) in chains.tasks(row.text("id")) {
            let id = generated_id(name, setup);
            if needed.contains(&id) && !handler.is_empty() {
                let readable = format!("{}{handler}-{name}", setup.prefix);
                plan.readable_ids.insert(id, ReadableId::Unique(readable));
            }
        }
    }
}

fn generated_id(name: &str, setup: &ImportOptions) -> String {
    format!("{}xxl-job-{name}", setup.prefix)
}

fn note_absent_children(chosen: &[&Row], others: &[&Row], plan: &mut Plan) {
    let others: BTreeSet<_> = others.iter().map(|row| row.text("id")).collect();
    let known: BTreeSet<_> =
        chosen.iter().map(|row| row.text("id")).chain(others.clone()).collect();
    for row in chosen {
        for child in row.children().filter(|child| !known.contains(child)) {
            plan.note(&row.place(), "child_jobid", format!("there is no job {child} to start"));
        }
        for child in row.children().filter(|child| others.contains(child)) {
            let reason = format!("job {child} is another executor's, and not in this import");
            plan.note(&row.place(), "child_jobid", reason);
        }
    }
}

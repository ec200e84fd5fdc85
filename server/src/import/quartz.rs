//! Converts the rows of Quartz's JDBC job store: each trigger becomes a task.

mod data;
mod ids;
mod intervals;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use taskbell_backends::store::admin::{QuartzJob, QuartzKey, QuartzRows, QuartzTrigger};
use taskbell_core::task::Invalid;
use taskbell_core::task::options::Options;

use self::data::JobData;
use self::ids::{Ids, key_text};
use super::{Draft, ImportOptions, Plan, Timing, quartz_cron};

/// The group whose row means that the whole scheduler is paused.
const ALL_GROUPS: &str = "_$_ALL_GROUPS_PAUSED_$_";
const SERIALIZED: &str = "is a serialized Java object, so the task arrives paused and without it";

/// Why a trigger gets no task.
enum Obstacle {
    /// It has nothing left to do. Holds the setting and the reason.
    LeftOut(&'static str, String),
    Invalid(Invalid),
}

impl From<Invalid> for Obstacle {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

fn left_out(setting: &'static str, reason: impl ToString) -> Obstacle {
    Obstacle::LeftOut(setting, reason.to_string())
}

/// It stops the import, because the job would silently never run.
fn no_equivalent(setting: &'static str, reason: impl ToString) -> Obstacle {
    Invalid::new(setting, reason.to_string()).into()
}

pub fn read(rows: &QuartzRows, setup: &ImportOptions) -> Plan {
    let mut plan = Plan::default();
    let ids = Ids::of(rows, &setup.prefix);
    let mut triggers = BTreeMap::<_, Vec<_>>::new();
    for trigger in &rows.triggers {
        triggers.entry(&trigger.job).or_default().push(trigger);
    }
    let jobs: BTreeMap<_, _> = rows.jobs.iter().map(|job| (&job.key, job)).collect();
    let mut classes = BTreeMap::new();
    for job in jobs.into_values() {
        let mut own = triggers.remove(&job.key).unwrap_or_default();
        own.sort_by_key(|trigger| &trigger.key);
        let before = plan.jobs.len();
        add_job(job, &own, &ids, setup, &mut plan);
        if let Some(added) = plan.jobs.get(before) {
            classes.entry(&job.class).or_insert_with(|| added.definition.task_type.clone());
        }
    }
    for trigger in triggers.into_values().flatten() {
        plan.skip(&trigger_place(&trigger.key), "JOB_NAME", "there is no such job");
    }
    for (class, task_type) in classes {
        plan.note(class, "class", format!("a worker needs a handler for the type {task_type}"));
    }
    note_merged_priorities(rows, &mut plan);
    for group in &rows.paused_groups {
        let place =
            if group == ALL_GROUPS { "all groups".into() } else { format!("group {group}") };
        plan.note(&place, "paused", "its paused triggers arrive paused, but later tasks do not");
    }
    for key in &rows.executing {
        let reason = "a run was under way, and is not recovered if Quartz stops before its end";
        plan.note(&trigger_place(key), "EXECUTING", reason);
    }
    plan
}

fn trigger_place(key: &QuartzKey) -> String {
    format!("trigger {}", key_text(key))
}

fn add_job(
    job: &QuartzJob,
    triggers: &[&QuartzTrigger],
    ids: &Ids,
    setup: &ImportOptions,
    plan: &mut Plan,
) {
    let place = format!("job {}", key_text(&job.key));
    let data = match JobData::parse(&job.data) {
        Ok(data) => data,
        Err(error) => return plan.add_error(&place, error),
    };
    let draft = Draft {
        data: data.to_json(),
        options: Options {
            // Quartz does not retry a job that throws.
            max_attempts: Some(1),
            failover: Some(job.requests_recovery),
            description: description(&[&job.description]),
            ..Options::default()
        },
        mutex: job.is_nonconcurrent.then(|| ids.mutex(job)),
        is_disabled: data.is_serialized,
        ..Draft::new(ids.of_job(job), ids.task_type(job), Timing::OnRequest)
    };
    let before = plan.jobs.len();
    for trigger in triggers {
        let place = trigger_place(&trigger.key);
        let draft = Draft { id: ids.of_trigger(trigger), ..draft.clone() };
        match add_trigger(trigger, draft, job, &data, setup, plan) {
            Ok(()) => {}
            Err(Obstacle::LeftOut(setting, reason)) => {
                plan.forget_notes(&place);
                plan.note(&place, setting, format!("the trigger is left out: {reason}"));
            }
            Err(Obstacle::Invalid(error)) => plan.add_error(&place, error),
        }
    }
    if plan.jobs.len() == before && job.is_durable {
        plan.add(&place, draft, setup);
    } else if triggers.is_empty() {
        plan.skip(&place, "IS_DURABLE", "it has no trigger, and is not durable");
    }

    let added = &plan.jobs[before..];
    let recurs = added.iter().any(|task| task.definition.cron.is_some());
    if added.is_empty() {
        return;
    } else if recurs && !job.is_nonconcurrent {
        plan.note(&place, "concurrent runs", "a round waits for the task's previous round");
    }
    if data.is_serialized {
        plan.note(&place, "JOB_DATA", SERIALIZED);
    }
    if job.updates_data {
        let reason = "the task has today's data, and a run does not change it";
        plan.note(&place, "@PersistJobDataAfterExecution", reason);
    }
}

/// `draft` holds the job's settings.
fn add_trigger(
    trigger: &QuartzTrigger,
    mut draft: Draft,
    job: &QuartzJob,
    job_data: &JobData,
    setup: &ImportOptions,
    plan: &mut Plan,
) -> Result<(), Obstacle> {
    let place = trigger_place(&trigger.key);
    let is_stopped = match trigger.state.as_str() {
        "WAITING" | "ACQUIRED" | "EXECUTING" | "BLOCKED" | "MISFIRED" => false,
        "PAUSED" | "PAUSED_BLOCKED" => true,
        "ERROR" => {
            plan.note(&place, "ERROR", "Quartz has stopped it, so the task arrives paused");
            true
        }
        "COMPLETE" | "DELETED" => return Err(left_out("TRIGGER_STATE", "it has ended")),
        other => return Err(Invalid::new("TRIGGER_STATE", format!("{other} is not known")).into()),
    };
    let data = JobData::parse(&trigger.data)?;
    if data.is_serialized {
        plan.note(&place, "JOB_DATA", SERIALIZED);
    }
    let has_calendar = !trigger.calendar.is_empty();
    if has_calendar {
        let reason = "is a serialized Java object, so the task arrives paused: give it a calendar";
        plan.note(&place, &format!("calendar {}", trigger.calendar), reason);
    }
    draft.is_disabled |= is_stopped || data.is_serialized || has_calendar;
    draft.data = data.over(job_data).to_json();
    draft.priority = priority(trigger.priority);
    draft.options.description = description(&[&job.description, &trigger.description]);

    let mut note = |setting: &str, reason: &str| plan.note(&place, setting, reason);
    for mut draft in schedule::drafts(trigger, is_stopped, draft, setup, &mut note)? {
        quartz_cron::rewrite(&mut draft, &place, plan)?;
        plan.add(&place, draft, setup);
    }
    Ok(())
}

fn description(parts: &[&String]) -> Option<String> {
    let mut parts: Vec<_> = parts.iter().map(|part| part.trim()).collect();
    parts.retain(|part| !part.is_empty());
    parts.dedup();
    (!parts.is_empty()).then(|| parts.join(": "))
}

/// Quartz allows any number, and its default is 5. In both, a higher priority goes first.
fn priority(in_quartz: i64) -> i64 {
    match in_quartz {
        ..=2 => 0,
        3..=4 => 1,
        5 => 2,
        6..=7 => 3,
        8.. => 4,
    }
}

fn note_merged_priorities(rows: &QuartzRows, plan: &mut Plan) {
    let mut levels = BTreeMap::<_, BTreeSet<_>>::new();
    for trigger in &rows.triggers {
        levels.entry(priority(trigger.priority)).or_default().insert(trigger.priority);
    }
    for (level, merged) in levels {
        if let (Some(low), Some(high)) = (merged.first(), merged.last())
            && low != high
        {
            let reason = format!("{low} to {high} all become {level}, since Taskbell has 0 to 4");
            plan.note("triggers", "PRIORITY", reason);
        }
    }
}

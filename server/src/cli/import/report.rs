//! Saying what an import did, and what it could not carry over.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::json;

use super::Args;
use super::handlers::Addition;
use crate::cli::{apply, print, screen};
use crate::import::{Job, Note, Plan, Timing};
use crate::web::api::dto::{ApplyResult, Change, TaskBody};

pub struct Report<'a> {
    pub args: &'a Args,
    pub plan: &'a Plan,
    pub results: Vec<ApplyResult>,
    pub addition: &'a Addition<'a>,
}

/// A line for each setting and reason, with all the places that have it.
pub fn losses(notes: &[Note]) -> Vec<String> {
    let mut places = HashMap::<_, Vec<&str>>::new();
    for Note { place, setting, reason } in notes {
        places.entry((setting, reason)).or_default().push(place);
    }
    let lines = notes.iter().filter_map(|Note { setting, reason, .. }| {
        Some(format!("{}: {setting}: {reason}", places.remove(&(setting, reason))?.join(", ")))
    });
    lines.collect()
}

fn schedule(Job { definition, timing, .. }: &Job) -> String {
    match timing {
        Timing::Cron(cron) => {
            format!("{cron} ({})", screen::or_dash(definition.time_zone.as_ref()))
        }
        Timing::Every(..) => screen::or_dash(definition.cron.as_ref()),
        Timing::After(parent) => format!("after {parent}"),
        Timing::OnRequest => "on request".into(),
    }
}

impl Report<'_> {
    pub fn show(&self) -> Result<()> {
        if self.args.choice.json { self.for_programs() } else { self.for_people() }
    }

    fn tasks(&self) -> impl Iterator<Item = (&ApplyResult, Option<&Job>)> {
        self.results.iter().map(|it| (it, self.plan.jobs.iter().find(|job| job.id == it.id)))
    }

    fn for_programs(&self) -> Result<()> {
        let tasks = self.tasks().map(|(ApplyResult { id, change, fields }, job)| {
            let definition = job.map(|job| TaskBody::of(job.definition.clone()));
            let disabled = job.map(|job| job.is_disabled);
            json!({"id": id, "change": change, "fields": fields, "disabled": disabled, "definition": definition})
        });
        let handlers = self.addition.file.is_none().then(|| self.addition.toml.trim_start());
        let tasks: Vec<_> = tasks.collect();
        screen::json(&json!({"tasks": tasks, "not_carried": self.plan.notes, "handlers": handlers}))
    }

    fn remark(&self, result: &ApplyResult, job: Option<&Job>) -> String {
        match result.change {
            Change::Created if self.args.paused || job.is_some_and(|job| job.is_disabled) => {
                "paused".into()
            }
            Change::Kept => format!("differs in {}", result.fields.join(", ")),
            Change::Gone => "deleted since its import".into(),
            Change::Orphaned => "no longer in the source, but not stopped".into(),
            _ => result.fields.join(", "),
        }
    }

    fn for_people(&self) -> Result<()> {
        let rows = self.tasks().map(|(result, job)| {
            let task_type = screen::or_dash(job.map(|job| &job.definition.task_type));
            let (schedule, remark) = (screen::or_dash(job.map(schedule)), self.remark(result, job));
            [result.change.word(), result.id.clone(), task_type, schedule, remark]
        });
        screen::table(["CHANGE", "ID", "TYPE", "SCHEDULE", "REMARK"], rows)?;
        if !self.plan.notes.is_empty() {
            print("\nNot carried over:")?;
            losses(&self.plan.notes).iter().try_for_each(|it| screen::line(&format!("  {it}")))?;
        }
        match self.addition {
            Addition { count: 0, .. } => print("")?,
            Addition { file: Some(file), count, .. } => {
                let added = if self.args.dry_run { "to add" } else { "added" };
                print("")?;
                screen::line(&format!("Handlers {added} to {}: {count}", file.display()))?;
            }
            Addition { toml, .. } => print(&format!("\n# For the worker's file:{toml}"))?,
        }
        let occurs = |change: &Change| self.results.iter().any(|it| it.change == *change);
        if [Change::Kept, Change::Gone].iter().any(occurs) {
            screen::aside("note: --overwrite makes kept and gone tasks what the source says");
        }
        let rare = [Change::Updated, Change::Kept, Change::Gone, Change::Orphaned, Change::Deleted];
        let shown = [Change::Created, Change::Unchanged].into_iter();
        let shown: Vec<_> = shown.chain(rare.into_iter().filter(occurs)).collect();
        apply::sum_up(&self.results, &shown, self.args.dry_run)
    }
}

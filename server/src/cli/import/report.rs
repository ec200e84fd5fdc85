//! Prints what an import did, and what it could not carry over.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::json;

use super::Args;
use crate::cli::{apply, print, terminal};
use crate::import::handlers::MissingHandlers;
use crate::import::{Job, Note, Plan, Timing};
use crate::web::api::dto::{ApplyResult, Change, TaskBody};

/// A note about each of 100,000 triggers would hide the other notes.
const MAX_PLACES: usize = 100;

pub struct Report<'a> {
    pub args: &'a Args,
    pub plan: &'a Plan,
    pub results: Vec<ApplyResult>,
    pub missing_handlers: &'a MissingHandlers<'a>,
}

/// Returns one line for each setting and reason, which lists the places where it occurs.
pub fn group_notes(notes: &[Note]) -> Vec<String> {
    let mut places = HashMap::<_, Vec<&str>>::new();
    for Note { place, setting, reason } in notes {
        places.entry((setting, reason)).or_default().push(place);
    }
    let lines = notes.iter().filter_map(|Note { setting, reason, .. }| {
        let places = places.remove(&(setting, reason))?;
        let (shown, more) = places.split_at(places.len().min(MAX_PLACES));
        let more = match more.len() {
            0 => String::new(),
            count => format!(" and {count} more, which --json lists"),
        };
        Some(format!("{}{more}: {setting}: {reason}", shown.join(", ")))
    });
    lines.collect()
}

fn schedule(Job { definition, timing, .. }: &Job) -> String {
    match timing {
        Timing::Cron(cron) => {
            format!("{cron} ({})", terminal::or_dash(definition.time_zone.as_ref()))
        }
        Timing::Every(..) => terminal::or_dash(definition.cron.as_ref()),
        Timing::Once(_) => terminal::or_dash(definition.at.map(terminal::time)),
        Timing::After(parent) => format!("after {parent}"),
        Timing::OnRequest => "on request".into(),
    }
}

impl Report<'_> {
    pub fn show(&self) -> Result<()> {
        if self.args.connection.json { self.print_json() } else { self.print_text() }
    }

    fn tasks(&self) -> impl Iterator<Item = (&ApplyResult, Option<&Job>)> {
        let jobs: HashMap<_, _> = self.plan.jobs.iter().map(|job| (&job.id, job)).collect();
        self.results.iter().map(move |result| (result, jobs.get(&result.id).copied()))
    }

    fn print_json(&self) -> Result<()> {
        let tasks = self.tasks().map(|(ApplyResult { id, change, fields }, job)| {
            let definition = job.map(|job| TaskBody::of(job.definition.clone()));
            let disabled = job.map(|job| job.is_disabled);
            json!({"id": id, "change": change, "fields": fields, "disabled": disabled, "definition": definition})
        });
        let handlers =
            self.missing_handlers.file.is_none().then(|| self.missing_handlers.toml.trim_start());
        let tasks: Vec<_> = tasks.collect();
        terminal::json(
            &json!({"tasks": tasks, "not_carried": self.plan.notes, "handlers": handlers}),
        )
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

    fn print_text(&self) -> Result<()> {
        let rows = self.tasks().map(|(result, job)| {
            let task_type = terminal::or_dash(job.map(|job| &job.definition.task_type));
            let schedule = terminal::or_dash(job.map(schedule));
            let remark = self.remark(result, job);
            [result.change.word(), result.id.clone(), task_type, schedule, remark]
        });
        terminal::table(["CHANGE", "ID", "TYPE", "SCHEDULE", "REMARK"], rows)?;
        if !self.plan.notes.is_empty() {
            print("\nNot carried over:")?;
            group_notes(&self.plan.notes)
                .iter()
                .try_for_each(|note| terminal::line(&format!("  {note}")))?;
        }
        match self.missing_handlers {
            MissingHandlers { count: 0, .. } => print("")?,
            MissingHandlers { file: Some(file), count, .. } => {
                let added = if self.args.dry_run { "to add" } else { "added" };
                print("")?;
                terminal::line(&format!("Handlers {added} to {}: {count}", file.display()))?;
            }
            MissingHandlers { toml, .. } => print(&format!("\n# For the worker's file:{toml}"))?,
        }
        let occurs = |change: &Change| self.results.iter().any(|result| result.change == *change);
        if [Change::Kept, Change::Gone].iter().any(occurs) {
            terminal::note("--overwrite makes kept and gone tasks what the source says");
        }
        let rare = [Change::Updated, Change::Kept, Change::Gone, Change::Orphaned, Change::Deleted];
        let shown = [Change::Created, Change::Unchanged].into_iter();
        let shown: Vec<_> = shown.chain(rare.into_iter().filter(occurs)).collect();
        apply::print_summary(&self.results, &shown, self.args.dry_run)
    }
}

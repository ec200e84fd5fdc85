//! `taskbell apply`: makes an app's tasks what a file says.

mod file;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, bail};
use axum::http::Method;
use taskbell_core::name::Name;
use taskbell_core::schedule::cron::weekday_note;

use self::file::TaskFile;
use super::api_client::Choice;
use super::exit::{self, invalid};
use super::{input, screen};
use crate::web::api::dto::{ApplyBody, ApplyResult, Change, List};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// A TOML file with a [tasks.ID] for each task
    file: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the tasks that were last applied in this file's set and are no longer in it
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    choice: Choice,
}

pub async fn run(Args { file, dry_run, prune, mut choice }: Args) -> Result<()> {
    let title = file.display().to_string();
    let read = TaskFile::parse(&input::file(&file)?);
    let TaskFile { app, set, tasks } = read.map_err(invalid(&title))?;

    if let Some((own, typed)) = app.as_deref().zip(choice.app.as_deref())
        && Name::normalize(own) != Name::normalize(typed)
    {
        bail!(invalid(&title)(format!("it is for the app {own}, and --app says {typed}")));
    }
    for task in &tasks {
        if let Some((id, note)) = task.id.as_ref().zip(task.cron.as_deref().and_then(weekday_note))
        {
            screen::aside(&format!("note: task {id:?}: {note}"));
        }
    }
    choice.app = app.or(choice.app);
    let set = set.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into());
    let body = ApplyBody { set, tasks, prune, dry_run, import: None };
    let work = choice.with_link(async |link| {
        let answer = link.send(Method::POST, "apply", &body).await?;
        link.show(&answer, |results: &List<ApplyResult>| report(&results.items, dry_run)).map(drop)
    });
    work.await
}

fn report(results: &[ApplyResult], dry_run: bool) -> Result<()> {
    if !results.is_empty() {
        let row = |it: &ApplyResult| [it.change.word(), it.id.clone(), it.fields.join(", ")];
        screen::columns(results.iter().map(row))?;
    }
    sum_up(
        results,
        &[Change::Created, Change::Updated, Change::Unchanged, Change::Deleted],
        dry_run,
    )
}

pub fn sum_up(results: &[ApplyResult], changes: &[Change], dry_run: bool) -> Result<()> {
    let counts: Vec<_> = changes.iter().map(|change| change.count_in(results)).collect();
    let counts = counts.join(", ");
    screen::line(&if dry_run { format!("Dry run, nothing was changed: {counts}") } else { counts })
}

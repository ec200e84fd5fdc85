//! `taskbell apply`: updates an app's tasks, calendars and limits to match a file.

mod file;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, bail};
use axum::http::Method;
use taskbell_core::name::Name;
use taskbell_core::schedule::cron::weekday_note;

use self::file::TaskFile;
use super::api_client::ConnectionArgs;
use super::exit::{self, invalid};
use super::terminal;
use crate::import::input;
use crate::web::api::dto::{AppliedControl, ApplyBody, ApplyResult, ApplyView, Change};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// A TOML file with a [tasks.ID] table for each task, and any [calendars.NAME] and [limits]
    file: PathBuf,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the tasks that were last applied as part of this file's set and are no longer in it
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(Args { file, dry_run, prune, mut connection }: Args) -> Result<()> {
    let title = file.display().to_string();
    let read = TaskFile::parse(&input::file(&file)?);
    let TaskFile { app, set, tasks, calendars, limits, has_tasks_table } =
        read.map_err(invalid(&title))?;
    // A truncated file must not delete the whole set.
    if prune && !has_tasks_table {
        bail!(invalid(&title)(file::NO_TASKS));
    }

    if let Some((own, typed)) = app.as_deref().zip(connection.app.as_deref())
        && Name::fold(own) != Name::fold(typed)
    {
        bail!(invalid(&title)(format!("it is for the app {own}, and --app says {typed}")));
    }
    for task in &tasks {
        if let Some((id, note)) = task.id.as_ref().zip(task.cron.as_deref().and_then(weekday_note))
        {
            terminal::note(&format!("task {id:?}: {note}"));
        }
    }
    connection.app = app.or(connection.app);
    let set = set.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into());
    let body = ApplyBody { set, tasks, calendars, limits, prune, dry_run, import: None };
    let work = connection.with_client(async |client| {
        let answer = client.send(Method::POST, "apply", &body).await?;
        let print = |applied: &ApplyView| {
            for AppliedControl { kind, name, changed } in &applied.controls {
                terminal::line(&format!(
                    "{kind} {name}: {}",
                    if *changed { "set" } else { "unchanged" }
                ))?;
            }
            report(&Vec::from_iter(applied.items.iter().map(|task| task.result.clone())), dry_run)
        };
        client.show(&answer, print).map(drop)
    });
    work.await
}

fn report(results: &[ApplyResult], dry_run: bool) -> Result<()> {
    if !results.is_empty() {
        let row = |result: &ApplyResult| {
            [result.change.word(), result.id.clone(), result.fields.join(", ")]
        };
        terminal::columns(results.iter().map(row))?;
    }
    print_summary(
        results,
        &[Change::Created, Change::Updated, Change::Unchanged, Change::Deleted],
        dry_run,
    )
}

pub fn print_summary(results: &[ApplyResult], changes: &[Change], dry_run: bool) -> Result<()> {
    let counts: Vec<_> = changes.iter().map(|change| change.count_in(results)).collect();
    let counts = counts.join(", ");
    terminal::line(&if dry_run {
        format!("Dry run, nothing was changed: {counts}")
    } else {
        counts
    })
}

//! `taskbell import`: the arguments, and applying the plan that [`crate::import`] builds.

mod report;
mod source;
mod target;

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::time;
use taskbell_core::time::zone;

use self::report::Report;
use self::source::Source;
use self::target::Target;
use super::api_client::ConnectionArgs;
use super::exit::{self, Exit, invalid};
use super::terminal;
use crate::import::handlers::MissingHandlers;
use crate::import::source::LoadedSource;
use crate::import::{ImportOptions, Job, Plan};
use crate::web::api::dto::{ApplyResult, Change};

const NO_ZONE: &str = "pass --zone with the time zone of the old scheduler's machine, such as \
    Asia/Shanghai or UTC; `timedatectl` shows it there";
const NO_START: &str = "jobs would run twice while the old scheduler runs: pass --start with the \
    time when it stops, --start now if it has, --paused, or --dry-run to look first";

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
    /// The old scheduler's time zone, for jobs that do not specify one [default: --time-zone]
    #[arg(long, global = true, allow_hyphen_values = true)]
    zone: Option<String>,
    /// When Taskbell takes over: now, or a time such as '2030-01-31 09:00'
    #[arg(long, global = true, value_name = "TIME")]
    start: Option<String>,
    /// Create every task paused
    #[arg(long, global = true)]
    paused: bool,
    /// Show what would be created, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Append the missing handlers to this worker configuration file, instead of printing them
    #[arg(long, global = true, value_name = "FILE")]
    handlers: Option<PathBuf>,
    /// A prefix for each id, to keep several machines or schedulers apart
    #[arg(long, global = true, value_name = "TEXT")]
    prefix: Option<String>,
    /// Replace existing tasks, and recreate deleted ones. Paused tasks stay paused
    #[arg(long, global = true)]
    overwrite: bool,
    /// Delete the tasks of an earlier import that are no longer in the source
    #[arg(long, global = true, conflicts_with_all = ["keep_orphans", "skip_invalid"])]
    prune: bool,
    /// Keep the tasks that are no longer in the source running, even alongside new ones
    #[arg(long, global = true)]
    keep_orphans: bool,
    /// Skip the jobs that cannot be read, and import the rest
    #[arg(long, global = true)]
    skip_invalid: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(mut args: Args) -> Result<()> {
    args.zone = args.zone.or(args.connection.zone_flag());
    let setup = args.setup()?;
    let LoadedSource { title, plan } = args.source.read(&setup).await?;
    let mut plan = validate_plan(plan, &args)?;
    if args.start.is_none() && !args.paused && !args.dry_run {
        bail!(Exit::Invalid.because(NO_START));
    }
    let missing_handlers =
        MissingHandlers::of(&plan.handlers, args.handlers.as_deref(), terminal::note)?;
    let set = format!("import {title} {}", setup.prefix).trim().to_owned();
    let work = args.connection.with_client(async |client| {
        let target = Target { client, set };
        if !plan.readable_ids.is_empty() {
            plan.use_readable_ids(&target.earlier(&plan).await?);
        }
        plan.note_absent_parents();
        let batches = target.batches(&plan, &args).await?;

        if let Some(file) = plan.missing_file().filter(|_| args.prune)
            && let results = batches.apply(true).await?
            && let Some(orphan) = results.iter().find(|result| result.change == Change::Deleted)
        {
            bail!(Exit::Conflict.because(format!(
                "--prune would delete {}, whose job may be in {file}, which is not found: pass \
                 --classpath, or delete the task with `taskbell task rm`",
                orphan.id
            )));
        }
        // Nothing can be refused if there are no orphans, or if a flag says what to do with them.
        let may_run_twice = batches.may_have_orphans() && !args.keep_orphans && !args.prune;
        let is_previewed = args.dry_run || may_run_twice;
        let mut results = if is_previewed { batches.apply(true).await? } else { Vec::new() };
        match (duplicate_run_warning(&results).filter(|_| may_run_twice), args.dry_run) {
            (Some(risk), false) => bail!(Exit::Conflict.because(risk)),
            (Some(risk), true) => terminal::note(&risk),
            (None, false) => {
                results = missing_handlers
                    .write_with_rollback(terminal::note, async || batches.apply(false).await)
                    .await?
            }
            (None, true) => {}
        }
        Report { args: &args, plan: &plan, results, missing_handlers: &missing_handlers }.show()
    });
    work.await
}

/// A job that was edited or renamed can get a new id while its old task keeps running.
fn duplicate_run_warning(results: &[ApplyResult]) -> Option<String> {
    let first =
        |change| results.iter().find(|result| result.change == change).map(|result| &result.id);
    let old = first(Change::Orphaned)?;
    let new = first(Change::Created)?;
    Some(format!(
        "{old} is no longer in the source and {new} is new, so one job may run twice: pass \
         --prune to delete each task that a --dry-run shows as orphaned, or --keep-orphans; if this \
         is another installation, give it a --prefix instead"
    ))
}

impl Args {
    fn setup(&self) -> Result<ImportOptions> {
        let name = self.zone.as_deref().map(str::trim).filter(|name| !name.is_empty());
        let zone = name.map(zone::parse).transpose().map_err(invalid("--zone"))?;
        let start = self.start.as_deref().filter(|text| Name::fold(text).as_str() != "now");
        let start = start.map(|text| match &zone {
            Some(zone) => time::parse(text, zone),
            None => text.trim().parse().map_err(|_| "needs --zone, or an offset such as Z".into()),
        });
        Ok(ImportOptions {
            zone: name.map(str::to_owned),
            prefix: self.prefix.as_deref().unwrap_or_default().trim().into(),
            start: start.transpose().map_err(invalid("--start"))?,
            now: Timestamp::now(),
        })
    }
}

fn validate_plan(mut plan: Plan, args: &Args) -> Result<Plan> {
    if !plan.errors.is_empty() && !args.skip_invalid {
        for error in &plan.errors {
            terminal::eprint_line(&format!(
                "error: {}: {}: {}",
                error.place, error.setting, error.reason
            ));
        }
        bail!(
            Exit::Invalid
                .because("nothing was imported; fix the errors above, or pass --skip-invalid")
        );
    }
    for mut error in plan.errors.drain(..) {
        error.reason.insert_str(0, "left out as invalid: ");
        plan.notes.push(error);
    }
    if plan.jobs.is_empty() {
        for note in report::group_notes(&plan.notes) {
            terminal::note(&note);
        }
        bail!(
            Exit::Invalid
                .because(format!("found no job to import {}", args.source.search_location()))
        );
    }
    if plan.jobs.iter().any(Job::lacks_zone) {
        bail!(Exit::Invalid.because(NO_ZONE));
    }
    Ok(plan)
}

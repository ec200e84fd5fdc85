//! The command line. Each subcommand is a module with its `Args` and a `run`.

mod access;
mod alert;
mod api_client;
mod apply;
mod audit;
mod bulk;
mod calendar;
mod check;
mod completions;
mod controls;
mod cron;
mod dev;
mod doctor;
mod exit;
mod export;
mod history;
mod import;
mod limit;
mod migrate;
mod report;
mod rollout;
mod server;
mod status;
mod task;
mod terminal;
mod timeline;
mod types;
mod worker;
mod workers;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Config;
use crate::{exec, logging};

/// Runs scheduled and delayed tasks that live in your own database.
#[derive(Parser)]
#[command(name = "taskbell", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try Taskbell out: a server, a worker and demo tasks in one process, on SQLite
    Dev(dev::Args),
    /// Watch each app's Task table, and queue the rounds that fall due
    Server(server::Args),
    /// Run an app's tasks as the commands and HTTP calls in the configuration
    Worker(worker::Args),
    /// Show what needs attention, and the backlog. Exits with 8 if anything does
    Status(status::Args),
    /// Add, find, explain and control tasks
    #[command(alias = "tasks")]
    Task(Box<task::Args>),
    /// Show, follow and stop the actions on all tasks that match a filter
    Bulk(bulk::Args),
    /// Show the types with their statistics, or one type with its failures by cause
    #[command(alias = "type")]
    Types(types::Args),
    /// Show what will fire in the next 24 hours
    Timeline(timeline::Args),
    /// Update an app's tasks, calendars and limits to match a file, in one transaction
    Apply(apply::Args),
    /// Print an app's tasks, calendars and limits as a file for `apply`
    Export(export::Args),
    /// Import jobs from a crontab, ElasticJob, Quartz or XXL-JOB as tasks
    Import(import::Args),
    /// Show the attempts that have ended, newest first
    History(history::Args),
    /// Show who changed what, newest first
    Audit(audit::Args),
    /// Show each type's statistics for each day
    Report(report::Args),
    /// Show, drain and enable an app's workers
    Workers(workers::Args),
    /// Start no run of some types, or of the whole app, until they are released
    Hold(controls::HoldArgs),
    /// Undo a hold
    Release(controls::HoldArgs),
    /// Show, set or remove a type's limits on runs at once and on their rate
    #[command(alias = "limits")]
    Limit(limit::Args),
    /// Show, set and delete calendars
    #[command(alias = "calendars")]
    Calendar(calendar::Args),
    /// Show, start and end rollouts, and promote or abort canary versions
    #[command(alias = "rollouts")]
    Rollout(rollout::Args),
    /// Generate users and API tokens for the configuration
    Access(access::Args),
    /// Check the configuration and show what it means, without connecting to anything
    Check(check::Args),
    /// Check the services, grants, schema and workers, and run a ping task end to end
    Doctor(doctor::Args),
    /// Create Taskbell's tables in each app's database, or bring them up to date
    Migrate(migrate::Args),
    /// Test the alert channels
    Alert(alert::Args),
    /// Test a cron expression
    Cron(cron::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Dev(args) => dev::run(args).await,
            Self::Server(args) => server::run(args).await,
            Self::Worker(args) => worker::run(args).await,
            Self::Task(args) => task::run(*args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Import(args) => import::run(args).await,
            Self::History(args) => history::run(args).await,
            Self::Workers(args) => workers::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Bulk(args) => bulk::run(args).await,
            Self::Types(args) => types::run(args).await,
            Self::Timeline(args) => timeline::run(args).await,
            Self::Export(args) => export::run(args).await,
            Self::Audit(args) => audit::run(args).await,
            Self::Report(args) => report::run(args).await,
            Self::Hold(args) => controls::set_hold(args, true).await,
            Self::Release(args) => controls::set_hold(args, false).await,
            Self::Limit(args) => limit::run(args).await,
            Self::Calendar(args) => calendar::run(args).await,
            Self::Rollout(args) => rollout::run(args).await,
            Self::Access(args) => access::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Migrate(args) => migrate::run(args).await,
            Self::Alert(args) => alert::run(args).await,
            Self::Cron(args) => cron::run(args).await,
            Self::Completions(args) => completions::run(args).await,
        }
    }
}

/// `--config`, for a subcommand to `#[command(flatten)]`.
#[derive(clap::Args)]
struct ConfigFile {
    /// The configuration file. Without one, settings come only from TASKBELL_* variables
    #[arg(long, short, env = "TASKBELL_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
}

impl ConfigFile {
    fn path(&self) -> Option<&Path> {
        self.config.as_ref().filter(|path| !path.is_empty()).map(Path::new)
    }

    fn load(&self) -> anyhow::Result<Config> {
        Config::load(self.path())
    }
}

pub async fn main() -> ExitCode {
    if let Some(exit) = exec::run_as::run_if_launcher() {
        return exit;
    }
    let Cli { command } = Cli::parse();
    choose_tls_provider();
    let level = if matches!(command, Command::Doctor(_)) { "error" } else { "info" };
    let result = match logging::start(level) {
        Ok(_traces) => command.run().await,
        Err(error) => Err(error),
    };
    result.map_or_else(|error| exit::report(&error), |()| ExitCode::SUCCESS)
}

pub(crate) fn choose_tls_provider() {
    // Fails only if a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but every back end uses it"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Prints a line to standard output. A closed pipe, as after `head` exits, is not an error.
fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_arguments_clash() {
        super::Cli::command().debug_assert();
    }
}

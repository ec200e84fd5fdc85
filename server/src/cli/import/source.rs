//! The subcommands of `taskbell import`, one for each kind of source.

use std::path::PathBuf;

use anyhow::Result;
use taskbell_core::secret::Secret;

use crate::cli::terminal;
use crate::import::ImportOptions;
use crate::import::crontab::Owner;
use crate::import::source::databases::{self, UrlArgs};
use crate::import::source::{self, LoadedSource};
use crate::import::spring::files::Choices;

#[derive(clap::Subcommand)]
pub enum Source {
    /// A crontab: each line becomes a task and a command handler
    Crontab {
        /// The file, or - for standard input, as from `crontab -l`
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Each line names a user. This is the default for /etc/crontab and files in /etc/cron.d
        #[arg(long)]
        system: bool,
        /// No line names a user, and commands run as the worker's user
        #[arg(long, conflicts_with = "system")]
        no_system: bool,
        /// The crontab's owner. Its commands run as this user
        #[arg(long, value_name = "NAME", conflicts_with = "system")]
        user: Option<String>,
    },
    /// The YAML, properties or XML files of a Spring application that uses ElasticJob
    #[command(alias = "elastic-job")]
    Elasticjob {
        /// Later files override earlier ones. An active profile's file in the same folder is read
        /// too
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The active profiles, instead of spring.profiles.active
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        profile: Vec<String>,
        /// Set a property or ${PLACEHOLDER} that the application gets from elsewhere
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
        /// Where the classpath: locations in XML files are [default: the resources or classes
        /// folder around the file]
        #[arg(long, value_name = "FOLDER", value_delimiter = ',')]
        classpath: Vec<PathBuf>,
    },
    /// The tables of Quartz's JDBC job store: each trigger becomes a task
    Quartz {
        /// The database's mysql:// or postgres:// URL. Other users can see flags, so prefer the
        /// variable [env: QUARTZ_DATABASE_URL]
        #[arg(long, value_name = "URL")]
        from: Option<Secret>,
        /// A file that holds the URL
        #[arg(long, value_name = "FILE", conflicts_with = "from")]
        from_file: Option<PathBuf>,
        /// Quartz's org.quartz.jobStore.tablePrefix
        #[arg(long, value_name = "TEXT", default_value = "QRTZ_")]
        table_prefix: String,
        /// The SCHED_NAME to import, if the tables hold several
        #[arg(long, value_name = "NAME")]
        scheduler: Option<String>,
    },
    /// XXL-JOB's database: each BEAN job becomes a task for its executor
    #[command(alias = "xxljob")]
    XxlJob {
        /// The database's mysql:// URL. Other users can see flags, so prefer the variable [env:
        /// XXL_JOB_DATABASE_URL]
        #[arg(long, value_name = "URL")]
        from: Option<Secret>,
        /// A file that holds the URL
        #[arg(long, value_name = "FILE", conflicts_with = "from")]
        from_file: Option<PathBuf>,
        /// Only the jobs of the executors with these app names
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        executor: Vec<String>,
    },
}

impl Source {
    pub async fn read(&self, setup: &ImportOptions) -> Result<LoadedSource> {
        match self {
            Self::Crontab { file, system, no_system, user } => {
                let owner = match user.as_deref().map(str::trim).filter(|user| !user.is_empty()) {
                    Some(user) => Some(Owner::User(user)),
                    None if *system => Some(Owner::OnEachLine),
                    None if *no_system => Some(Owner::Worker),
                    None => None,
                };
                source::read_crontab(file, owner, setup)
            }
            Self::Elasticjob { files, profile, set, classpath } => {
                let choices = Choices { profiles: profile, overrides: set, classpath };
                source::read_elasticjob(files, &choices, setup, terminal::note)
            }
            Self::Quartz { from, from_file, table_prefix, scheduler } => {
                let url = UrlArgs { url: from.as_ref(), file: from_file.as_deref() };
                let scheduler = scheduler.as_deref();
                databases::read_quartz(url, table_prefix, scheduler, setup, terminal::note).await
            }
            Self::XxlJob { from, from_file, executor } => {
                let url = UrlArgs { url: from.as_ref(), file: from_file.as_deref() };
                databases::read_xxl_job(url, executor, setup).await
            }
        }
    }

    /// Says where the import looks for jobs, for the error when it finds none.
    pub fn search_location(&self) -> &'static str {
        match self {
            Self::Crontab { .. } => "in the crontab",
            Self::Elasticjob { .. } => {
                "under elasticjob.jobs, where ElasticJob 3's starter has them, or in its XML elements"
            }
            Self::Quartz { .. } => "in Quartz's tables",
            Self::XxlJob { .. } => "in xxl_job_info",
        }
    }
}

//! `taskbell dev`: the real server and worker in one process, with nothing else to install.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use taskbell::{Client, Worker};

use super::{print, server};
use crate::config::{AppConfig, Config};
use crate::{demo, http};

const APP: &str = "dev";

#[derive(clap::Args)]
pub struct Args {
    /// The SQLite file, which is created if need be
    #[arg(long, value_name = "FILE", default_value = "taskbell-dev.db")]
    database: PathBuf,
    /// The server's address [default: 127.0.0.1:8420]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Add no demo tasks
    #[arg(long)]
    no_demo: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = taskbell::stop_signal();
    let path = std::path::absolute(&args.database).context("--database")?;
    let path = path.to_str().context("--database: the path is not UTF-8")?;
    let url = format!("sqlite://{}", path.replace('%', "%25").replace('?', "%3F"));
    let app = AppConfig {
        database_url: url.clone().into(),
        column_time_zone: None,
        canary_fallback: None,
        retention: Default::default(),
    };
    let mut config = Config::defaults()?;
    config.apps.insert(APP.into(), app.clone());

    let listener = http::listen(args.listen.unwrap_or(config.listen)).await?;
    taskbell_migrations::migrate(&url, None).await?;
    let client = Client::connect(config.settings(APP, &app)).await?;
    if !args.no_demo {
        demo::schedule(&client).await?;
    }
    let worker = demo::handle(Worker::builder(client, Arc::new(()))).build()?;

    print(&format!(
        "Taskbell is running. Ctrl-C stops it.\n\n\
         Add a task:        sqlite3 {quoted} \"INSERT INTO Task (id, type, dataMap) \
         VALUES ('mine', 'demo.greet', json_object('name', 'you'))\"\n\
         Join your worker:  TASKBELL_DATABASE_URL={}\n",
        quote(&url),
        quoted = quote(path),
    ))?;
    let working = async { Ok(worker.run().await?) };
    tokio::try_join!(server::serve(&config, None, listener, stop), working).map(drop)
}

/// One word for a POSIX shell.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

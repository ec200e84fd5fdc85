//! `taskbell dev`: the real server and worker in one process, with nothing else to install.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use taskbell::{Client, Worker};

use super::{print, server};
use crate::access::{Role, Roles, credentials};
use crate::config::{self, Access, Account, AppConfig, Config, TOKEN_PREFIX};
use crate::demo;
use crate::web::http;

const APP: &str = "dev";

#[derive(clap::Args)]
pub struct Args {
    /// The SQLite file. It is created if it does not exist
    #[arg(long, value_name = "FILE", default_value = "taskbell-dev.db")]
    database: PathBuf,
    /// The server's address [default: 127.0.0.1:8420]
    #[arg(long, value_name = "ADDRESS", value_parser = config::address)]
    listen: Option<SocketAddr>,
    /// Do not add the demo tasks
    #[arg(long)]
    no_demo: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = taskbell::stop_signal();
    let path = std::path::absolute(&args.database).context("--database")?;
    let path = path.to_str().context("--database: the path is not UTF-8")?;
    let url = format!("sqlite://{}", path.replace('%', "%25").replace('?', "%3F"));
    let token = credentials::new_token();
    let gateway_token = Some(token.as_str().into());
    let app = AppConfig { gateway_token, ..AppConfig::of_database(url.clone().into()) };
    let mut config = Config::defaults()?;
    config.apps.insert(APP.into(), app.clone());
    config.access = access_with(&token);

    let listener = http::listen(args.listen.unwrap_or(config.listen))?;
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    taskbell_migrations::migrate(&url, None).await?;
    let client = Client::connect(config.settings(APP, &app)).await?;
    if !args.no_demo {
        demo::schedule(&client).await?;
    }
    let worker = demo::add_handlers(Worker::builder(client, Arc::new(()))).build()?;

    print(&format!(
        "Taskbell is running. Ctrl-C stops it.\n\n\
         Open the console:  http://{address}/login?token={token}&back=/apps/{APP}\n\
         Use the CLI:       export TASKBELL_URL=http://{address} TASKBELL_TOKEN={token}\n\
         Add a task:        sqlite3 -cmd '.timeout 5000' {quoted} \
         \"INSERT INTO Task (id, type, dataMap) \
         VALUES ('mine', 'demo.greet', json_object('name', 'you'))\"\n\
         Join your worker:  TASKBELL_DATABASE_URL={}\n\
         Or by the gateway: ws://{address}, as the app {APP}, with the same token\n",
        quote(&url),
        quoted = quote(path),
    ))?;
    let working = async { Ok(worker.run().await?) };
    tokio::try_join!(server::serve(&config, None, listener, stop), working).map(drop)
}

/// Creates one admin account, whose token is valid until the process exits.
fn access_with(token: &str) -> Access {
    let admin = Account {
        hash: credentials::hash_token(token).into(),
        roles: Roles::everywhere(Role::Admin),
    };
    Access {
        accounts: [(format!("{TOKEN_PREFIX}{APP}"), admin)].into(),
        sso: None,
        cookie_secret: Some(credentials::random_secret().into()),
        behind_proxy: false,
        allow_token_links: true,
    }
}

/// Quotes `text` as one word for a POSIX shell.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

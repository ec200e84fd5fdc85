//! `taskbell task add`: creates or replaces a task.

use std::time::Duration;

use anyhow::Result;
use axum::http::Method;
use jiff::Timestamp;
use taskbell_core::{duration, time};

use super::{json_flag, result};
use crate::admin::AppHandle;
use crate::cli::api_client::{ApiClient, read};
use crate::cli::exit::{Exit, invalid};
use crate::cli::terminal;
use crate::paths::{task_path, with_query};
use crate::web::api::dto::{TaskBody, TaskDetail};

#[derive(clap::Args)]
pub struct Args {
    /// The task's id. One is generated if it is left out
    id: Option<String>,
    /// The task's type, which selects the handler
    #[arg(long = "type", short, value_name = "TYPE")]
    task_type: String,
    /// The schedule, in quotes: a Quartz or Unix expression, @every 90s or @delay 90s. Without one,
    /// the task runs once
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
    /// The zone of --cron and --at, such as Asia/Shanghai [default: --time-zone, or GMT]
    #[arg(long, allow_hyphen_values = true)]
    pub zone: Option<String>,
    /// When the task runs, such as '2030-01-31 09:00'. With --cron, the earliest time that it runs
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Like --at, but as a delay from now, such as 10m
    #[arg(long = "in", value_name = "DURATION", conflicts_with = "at")]
    delay: Option<String>,
    /// The handler's parameters
    #[arg(long, value_name = "JSON")]
    data: Option<String>,
    /// Context that is passed to the handler along with the data
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    /// The task's options, such as '{"max_attempts": 5, "timeout": "10m"}'
    #[arg(long, value_name = "JSON")]
    options: Option<String>,
    /// Whose task it is, such as a tenant's. Groups take turns
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Runs with the same mutex never overlap
    #[arg(long, value_name = "NAME")]
    mutex: Option<String>,
    /// Run the task only on workers of this version
    #[arg(long, value_name = "VERSION")]
    canary: Option<String>,
    /// The priority, from 0 to 4. Higher runs first [default: 2]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
    /// If a task with this id exists, replace its whole definition
    #[arg(long, requires = "id")]
    replace: bool,
    /// Replace any task with this id, and run it once no such save has come for this long
    #[arg(long, value_name = "DURATION", requires_all = ["id", "max_wait"])]
    #[arg(conflicts_with_all = ["cron", "at", "delay", "replace"])]
    debounce: Option<String>,
    /// With --debounce, the longest wait after the first save
    #[arg(long, value_name = "DURATION", requires = "debounce")]
    max_wait: Option<String>,
    /// Wait until the task ends, for at most this long if given, and print its result instead of its
    /// id. Exits with 9 if it fails, and with 10 at the timeout
    // A replaced task that has ended may not run again, and its old result would be printed.
    #[arg(long, value_name = "DURATION", conflicts_with = "replace")]
    wait: Option<Option<String>>,
}

pub async fn run(client: &ApiClient, args: Args) -> Result<()> {
    let at = AppHandle::parse_time_in_zone(&args.at, &args.zone)
        .map_err(|error| Exit::Invalid.because(error))?;
    let delay = args.delay.as_deref().map(duration::parse).transpose().map_err(invalid("--in"))?;
    let timeout = |text: Option<String>| text.as_deref().map_or(Ok(Duration::MAX), duration::parse);
    let wait = args.wait.map(timeout).transpose().map_err(invalid("--wait"))?;
    let (method, path) = match (&args.id, args.debounce.zip(args.max_wait)) {
        (Some(id), _) if args.replace => (Method::PUT, task_path(id, "")),
        (_, Some((quiet, max_wait))) => {
            (Method::POST, with_query("tasks", [("debounce", quiet), ("max_wait", max_wait)]))
        }
        _ => (Method::POST, "tasks".into()),
    };
    let task = TaskBody {
        id: args.id,
        task_type: args.task_type,
        cron: args.cron,
        time_zone: args.zone,
        at: delay.map(|delay| time::after(Timestamp::now(), delay)).or(at),
        data: json_flag("--data", args.data)?,
        context: json_flag("--context", args.context)?,
        options: json_flag("--options", args.options)?,
        mutex: args.mutex,
        group: args.group,
        canary: args.canary,
        priority: args.priority,
    };
    let answer = client.send(method, &path, &task).await?;
    if let Some(timeout) = wait {
        let task: TaskDetail = read(&answer)?;
        terminal::note(&format!("waiting for {}. {}", task.id, task.why.sentence));
        return result::wait(client, &task.id, timeout).await;
    }
    let shown = client.show(&answer, |task: &TaskDetail| {
        terminal::eprint_line(&task.why.sentence);
        terminal::line(&task.id)
    });
    if let Some(note) = shown?.cron_note {
        terminal::note(&note);
    }
    Ok(())
}

//! `taskbell task add`.

use anyhow::Result;
use axum::http::Method;
use jiff::Timestamp;
use taskbell_core::{duration, time};

use super::json_flag;
use crate::admin::AppDesk;
use crate::cli::api_client::Link;
use crate::cli::exit::{Exit, invalid};
use crate::cli::screen;
use crate::web::api::dto::{TaskBody, TaskDetail};
use crate::web::paths::task_path;

#[derive(clap::Args)]
pub struct Args {
    /// Made up if there is none
    id: Option<String>,
    /// Picks the handler
    #[arg(long = "type", short, value_name = "TYPE")]
    task_type: String,
    /// In quotes: a Quartz or Unix expression, @every 90s or @delay 90s. Without it, it runs once
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
    /// The zone of --cron and --at, such as Asia/Shanghai [default: GMT]
    #[arg(long, alias = "time-zone", allow_hyphen_values = true)]
    zone: Option<String>,
    /// When it runs, or with --cron the earliest that it does, such as '2030-01-31 09:00'
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// The same, counted from now, such as 10m
    #[arg(long = "in", value_name = "DURATION", conflicts_with = "at")]
    delay: Option<String>,
    /// The handler's parameters
    #[arg(long, value_name = "JSON")]
    data: Option<String>,
    /// Handed to the handler beside the data
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    /// Such as '{"max_attempts": 5, "timeout": "10m"}'
    #[arg(long, value_name = "JSON")]
    options: Option<String>,
    /// Runs with the same mutex never overlap
    #[arg(long, value_name = "NAME")]
    mutex: Option<String>,
    /// Only workers of this version get it
    #[arg(long, value_name = "VERSION")]
    canary: Option<String>,
    /// From 0 to 4, higher first [default: 2]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i64>,
    /// If the id is taken, replace that task's whole definition
    #[arg(long, requires = "id")]
    replace: bool,
}

pub async fn run(link: &Link, args: Args) -> Result<()> {
    let at = AppDesk::time_in_zone(&args.at, &args.zone).map_err(|it| Exit::Invalid.because(it))?;
    let delay = args.delay.as_deref().map(duration::parse).transpose().map_err(invalid("--in"))?;
    let (method, path) = match &args.id {
        Some(id) if args.replace => (Method::PUT, task_path(id, "")),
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
        canary: args.canary,
        priority: args.priority,
    };
    let shown = link.show(&link.send(method, &path, &task).await?, |task: &TaskDetail| {
        screen::aside(&task.why.sentence);
        screen::line(&task.id)
    });
    if let Some(note) = shown?.cron_note {
        screen::aside(&format!("note: {note}"));
    }
    Ok(())
}

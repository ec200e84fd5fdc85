//! `taskbell export`: prints tasks, calendars and limits as a file for `apply`.

use anyhow::Result;
use taskbell_core::schedule::calendar::format_days;
use taskbell_core::task::DEFAULT_PRIORITY;
use toml::{Table, Value};

use super::api_client::ConnectionArgs;
use super::task::filter::FilterArgs;
use super::{exit, print};
use crate::escape::escape_json;
use crate::paths::with_query;
use crate::web::api::dto::{CalendarBody, ExportView, RawJson, TaskBody};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// Only tasks whose id or description contains this text
    search: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(Args { search, filter, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| {
        let answer = client.get(&with_query("export", filter.query(client, search))).await?;
        client.show(&answer, |export| print(to_toml(export)?.trim_end())).map(drop)
    });
    work.await
}

fn to_toml(export: &ExportView) -> Result<String> {
    let calendars = export
        .calendars
        .iter()
        .map(|(name, calendar)| (name.clone(), calendar_table(calendar).into()));
    let limits =
        export.limits.iter().map(|(name, entry)| Ok((name.clone(), Value::try_from(entry)?)));
    let tasks = export
        .tasks
        .iter()
        .map(|task| (task.id.clone().unwrap_or_default(), task_table(task).into()));
    let sections = [
        ("calendars", Table::from_iter(calendars)),
        ("limits", limits.collect::<Result<_>>()?),
        ("tasks", tasks.collect()),
    ];
    let wanted = sections.into_iter().filter(|(name, table)| *name == "tasks" || !table.is_empty());
    Ok(Table::from_iter(wanted.map(|(name, table)| (name.to_owned(), table.into()))).to_string())
}

fn calendar_table(calendar: &CalendarBody) -> Table {
    let fields = [
        ("weekend", Value::from(calendar.weekend.clone().unwrap_or_default())),
        ("days_off", format_days(&calendar.days_off).into()),
        ("working_days", format_days(&calendar.working_days).into()),
    ];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// JSON stays text, because TOML has no null and no numbers past 64 bits.
fn task_table(task: &TaskBody) -> Table {
    let json = |json: &Option<RawJson>| json.as_ref().map(|json| escape_json(json.get()));
    let texts = [
        ("type", Some(task.task_type.clone())),
        ("cron", task.cron.clone()),
        ("time_zone", task.time_zone.clone()),
        ("at", task.at.map(|at| at.to_string())),
        ("data", json(&task.data)),
        ("context", json(&task.context)),
        ("options", json(&task.options)),
        ("mutex", task.mutex.clone()),
        ("canary", task.canary.clone()),
        ("group", task.group.clone()),
    ];
    let mut table = Table::from_iter(
        texts.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?.into()))),
    );
    table.extend(
        task.priority
            .filter(|priority| *priority != i64::from(DEFAULT_PRIORITY))
            .map(|priority| ("priority".to_owned(), priority.into())),
    );
    table
}

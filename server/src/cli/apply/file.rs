//! Parses a file of tasks, calendars and limits. The server validates the values.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::to_raw_value;
use taskbell_core::name::Name;
use toml::{Table, Value};

use crate::admin::AppHandle;
use crate::config::{has_placeholder, without_source_line};
use crate::web::api::dto::{CalendarBody, LimitEntry, LimitsView, RawJson, TaskBody};

type Result<T> = std::result::Result<T, String>;

pub const NO_TASKS: &str = "expected a [tasks.ID] for each task, or [tasks] alone for none";
const JSON_FIELDS: [&str; 3] = ["data", "context", "options"];

#[derive(Debug)]
pub struct TaskFile {
    pub app: Option<String>,
    pub set: Option<String>,
    /// Sorted by id.
    pub tasks: Vec<TaskBody>,
    pub calendars: BTreeMap<String, CalendarBody>,
    pub limits: BTreeMap<String, LimitEntry>,
    pub has_tasks_table: bool,
}

impl TaskFile {
    pub fn parse(text: &str) -> Result<Self> {
        let table =
            text.parse::<Table>().map_err(|error| without_source_line(&error.to_string()))?;
        let mut top = Fields::of(table)?;
        let app = top.text("app")?;
        let set = top.text("set")?;
        let listed = top.take("tasks");
        let calendars = named("calendars", top.take("calendars"))?;
        let limits = named("limits", top.take("limits"))?;
        top.finish()?;
        let has_tasks_table = listed.is_some();
        let listed = match listed {
            Some(Value::Table(listed)) => listed,
            None if !calendars.is_empty() || !limits.is_empty() => Table::new(),
            _ => return Err(NO_TASKS.into()),
        };
        let mut tasks = Vec::new();
        listed.into_iter().try_for_each(|(id, value)| collect(id, value, &mut tasks))?;
        tasks.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Self { app, set, tasks, calendars, limits, has_tasks_table })
    }
}

/// Reads the calendars or the limits. TOML parses a name with dots as nested tables, so their keys
/// are joined.
fn named<T: DeserializeOwned>(section: &str, value: Option<Value>) -> Result<BTreeMap<String, T>> {
    let mut to_read: Vec<_> = match value {
        None => Vec::new(),
        Some(Value::Table(table)) => table.into_iter().collect(),
        Some(_) => return Err(format!("{section}: expected a heading [{section}]")),
    };
    let mut items = BTreeMap::new();
    while let Some((name, value)) = to_read.pop() {
        match value {
            // A type may have limits and also be the start of another's name.
            Value::Table(inner)
                if section == "limits"
                    && names_limits(&inner)
                    && inner.values().any(Value::is_table) =>
            {
                let (longer, own): (Table, Table) =
                    inner.into_iter().partition(|(_, value)| value.is_table());
                to_read.extend([(name.clone(), own.into()), (name, longer.into())]);
            }
            Value::Table(inner)
                if !inner.is_empty()
                    && (inner.values().all(Value::is_table)
                        || (section == "limits" && !names_limits(&inner))) =>
            {
                to_read
                    .extend(inner.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)));
            }
            value => {
                let item = serde_path_to_error::deserialize(to_json(value)?);
                let item = item.map_err(|error| format!("{section}.{name}: {error}"))?;
                if items.insert(Name::fold(&name).to_string(), item).is_some() {
                    return Err(format!(
                        "{section}.{name}: is given twice; letter case does not tell names apart"
                    ));
                }
            }
        }
    }
    Ok(items)
}

/// Whether the table has one type's limits, and not the ends of names as in `order.sync = 5`.
fn names_limits(table: &Table) -> bool {
    let is_key = |key: &str| LimitsView::KEYS.contains(&Name::fold(key).as_str());
    table.iter().any(|(key, value)| value.is_str() || (is_key(key) && !value.is_table()))
}

/// TOML parses `[tasks.order.expire]` as nested tables. Unless the outer table is itself a task,
/// this joins the keys into one id.
fn collect(id: String, value: Value, tasks: &mut Vec<TaskBody>) -> Result<()> {
    let Value::Table(table) = value else {
        return Err(format!("tasks: {id:?} is not under a heading [tasks.ID]"));
    };
    let is_field = |key: &str| JSON_FIELDS.contains(&Name::fold(key).as_str());
    if !table.is_empty() && table.iter().all(|(key, value)| value.is_table() && !is_field(key)) {
        return table
            .into_iter()
            .try_for_each(|(key, it)| collect(format!("{id}.{key}"), it, tasks));
    }
    let task = Fields::of(table).and_then(|fields| task(&id, fields));
    tasks.push(task.map_err(|cause| format!("task {id:?}: {cause}"))?);
    Ok(())
}

fn task(id: &str, mut fields: Fields) -> Result<TaskBody> {
    if fields.text("id")?.is_some_and(|other| other != id) {
        return Err("id: differs from the one in the heading".into());
    }
    let task_type = fields.text("type")?;
    let cron = fields.text("cron")?;
    let time_zone = fields.text("time_zone")?;
    let at = fields.text("at")?;
    let [data, context, options] = JSON_FIELDS.map(|key| fields.json(key));
    let mutex = fields.text("mutex")?;
    let canary = fields.text("canary")?;
    let priority = fields.text("priority")?.map(|text| text.parse()).transpose();
    let group = fields.text("group")?;
    fields.finish()?;
    Ok(TaskBody {
        id: Some(id.to_owned()),
        task_type: task_type.ok_or("type: is missing")?,
        at: AppHandle::parse_time_in_zone(&at, &time_zone)
            .map_err(|refusal| refusal.to_string())?,
        priority: priority.map_err(|_| "priority: expected a whole number")?,
        data: data?,
        context: context?,
        options: options?,
        cron,
        time_zone,
        mutex,
        canary,
        group,
    })
}

/// A table whose values are removed by name, ignoring letter case. A blank value counts as absent.
struct Fields {
    table: Table,
    known: Vec<&'static str>,
}

impl Fields {
    fn of(typed: Table) -> Result<Self> {
        let mut table = Table::new();
        for (key, value) in typed {
            if table.insert(Name::fold(&key).to_string(), value).is_some() {
                return Err(format!("{key}: is given twice; letter case does not tell keys apart"));
            }
        }
        Ok(Self { table, known: Vec::new() })
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table
            .remove(key)
            .filter(|value| value.as_str().is_none_or(|text| !text.trim().is_empty()))
    }

    fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        Ok(match self.take(key) {
            None => None,
            Some(Value::String(text)) if has_placeholder(&text) => {
                return Err(format!("{key}: {text:?} holds a placeholder, which is not expanded"));
            }
            Some(Value::String(text)) => Some(text.trim().to_owned()),
            Some(Value::Integer(number)) => Some(number.to_string()),
            Some(Value::Datetime(time)) => Some(time.to_string()),
            // Reject floats too: the version 1.10 would become 1.1.
            Some(other) => {
                return Err(format!("{key}: expected text in quotes, not {}", kind(&other)));
            }
        })
    }

    fn json(&mut self, key: &'static str) -> Result<Option<RawJson>> {
        let json = self.take(key).map(|value| match value {
            Value::String(text) => {
                serde_json::from_str(&text).map_err(|error| format!("not JSON: {error}"))
            }
            other => to_raw_value(&to_json(other)?).map_err(|error| error.to_string()),
        });
        json.transpose().map_err(|cause| format!("{key}: {cause}"))
    }

    fn finish(&self) -> Result<()> {
        let Some((key, value)) = self.table.iter().next() else { return Ok(()) };
        let advice = match value.is_table() && self.known.contains(&"type") {
            true => r#"; if it is part of an id, quote the id, as in [tasks."a.b"]"#,
            false => "",
        };
        Err(format!("{key}: unknown key; expected one of {}{advice}", self.known.join(", ")))
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Float(_) => "a fraction",
        Value::Boolean(_) => "true or false",
        _ => "a list or a table",
    }
}

/// TOML's own serializer would write a date as a table with a private key, and `nan` as null.
fn to_json(value: Value) -> Result<serde_json::Value> {
    Ok(match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        Value::Float(number) => return Err(format!("JSON has no number {number}")),
        Value::Boolean(flag) => flag.into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(values) => values.into_iter().map(to_json).collect::<Result<_>>()?,
        Value::Table(table) => {
            table.into_iter().map(|(key, it)| Ok((key, to_json(it)?))).collect::<Result<_>>()?
        }
    })
}

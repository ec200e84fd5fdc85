//! A task's definition: the columns that operators write, without its progress.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::limits::{ID_CHARS, MAX_PRIORITY};
use crate::name::{Name, digest};
use crate::schedule::recurrence::Recurrence;
use crate::task::schedule::Schedule;
use crate::task::{DEFAULT_PRIORITY, Invalid, TaskRow, filled};
use crate::time;
use crate::time::zone;
use crate::trace::TraceContext;

/// The columns that define a task. JSON is kept as text, so that an invalid row can be shown and
/// fixed. A blank value counts as none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub task_type: String,
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// When a one-shot task runs, or the earliest that a recurring one does.
    pub at: Option<Timestamp>,
    pub data: Option<String>,
    pub context: Option<String>,
    pub options: Option<String>,
    pub mutex: Option<String>,
    pub canary: Option<String>,
    pub priority: i64,
    pub group: Option<String>,
}

impl Definition {
    /// A task that runs once, now.
    pub fn new(task_type: &str) -> Self {
        Self {
            task_type: task_type.to_owned(),
            cron: None,
            time_zone: None,
            at: None,
            data: None,
            context: None,
            options: None,
            mutex: None,
            canary: None,
            priority: DEFAULT_PRIORITY.into(),
            group: None,
        }
    }

    pub fn of(row: &TaskRow, column_zone: Offset) -> Self {
        let own = |column| filled(column).map(str::to_owned);
        let first =
            filled(&row.first_trigger_time).and_then(|text| time::from_column(text, column_zone));
        // Taskbell moves the next time of a task that has a cron or parents.
        let next = row.next_time(column_zone).filter(|_| !row.is_recurring() && !row.has_parents());
        let moved = row.progress.plan.moved.filter(|[_, to]| next == Some(*to) && first <= next);
        Self {
            task_type: row.task_type.clone(),
            cron: own(&row.cron_string),
            time_zone: own(&row.time_zone_id),
            at: moved.map(|[from, _]| from).or(next.max(first)),
            data: own(&row.data_map),
            context: own(&row.context_map),
            options: own(&row.options),
            mutex: own(&row.mutex_id),
            canary: own(&row.canary_version),
            priority: row.clamped_priority().into(),
            group: exact(&row.group_id),
        }
    }

    /// Adds the trace to a one-shot task's context, unless that already has a trace or would become
    /// too large.
    #[cfg(feature = "admin")]
    pub fn continue_trace(&mut self, trace: &TraceContext) {
        let traced = trace.added_to(filled(&self.context)).filter(|_| filled(&self.cron).is_none());
        self.context = traced.or(self.context.take());
    }

    /// Validates the definition as a server would. The returned row has no times yet.
    #[cfg(feature = "admin")]
    pub fn checked(&self, id: &str) -> Result<(TaskRow, Schedule), Invalid> {
        check_id(id)?;
        if !(0..=MAX_PRIORITY.into()).contains(&self.priority) {
            return Err(Invalid::new("priority", format!("must be from 0 to {MAX_PRIORITY}")));
        }
        let own = |column| filled(column).map(str::to_owned);
        let row = TaskRow {
            id: id.to_owned(),
            task_type: self.task_type.trim().to_owned(),
            cron_string: own(&self.cron),
            time_zone_id: own(&self.time_zone).or(Some("GMT".into())),
            data_map: own(&self.data),
            context_map: own(&self.context),
            options: own(&self.options),
            mutex_id: own(&self.mutex),
            canary_version: own(&self.canary),
            priority: self.priority,
            group_id: exact(&self.group),
            ..TaskRow::default()
        };
        row.work()?;
        row.recurrence()?;
        let schedule = match &row.cron_string {
            Some(cron) => Schedule::cron(cron, filled(&row.time_zone_id).unwrap_or_default())?,
            None => Schedule::now(),
        };
        match self.at {
            Some(at) => Ok((row, schedule.not_before(at))),
            None => Ok((row, schedule)),
        }
    }

    /// Returns the fields whose meaning differs from `old`. Differences in spelling do not count.
    pub fn changes_from(&self, old: &Self) -> Vec<&'static str> {
        // A stored one-shot task always has a time, and keeps it if the new definition gives none.
        let keeps_time = [&self.cron, &old.cron].into_iter().all(|cron| filled(cron).is_none());
        let at = self.at.or(old.at.filter(|_| keeps_time));
        let pairs = Self { at, ..self.clone() }.meaning().into_iter().zip(old.meaning());
        pairs.filter(|(new, old)| new != old).map(|((field, _), _)| field).collect()
    }

    /// Whether the next time must be recomputed when this definition replaces `stored`.
    #[cfg(feature = "admin")]
    pub fn retimes(&self, stored: &TaskRow, column_zone: Offset) -> bool {
        let Ok((wanted, _)) = self.checked("any") else { return false };
        let changes = self.changes_from(&Self::of(stored, column_zone));
        let has = |field| changes.contains(&field);
        let end =
            |row: &TaskRow| row.options().ok().map(|options| (options.until, options.max_rounds));
        let is_in_doubt = match stored.progress.has_ended() {
            true => wanted.is_recurring() && end(&wanted) != end(stored),
            false => {
                let is_cron = matches!(wanted.recurrence(), Ok(Some(Recurrence::Cron(_))));
                stored.timing(column_zone).is_err() || (is_cron && has("time_zone"))
            }
        };
        // A task that gains or loses parents keeps its `at` in another column.
        let is_moved = self.at.is_some() && wanted.has_parents() != stored.has_parents();
        has("cron") || has("at") || is_moved || is_in_doubt
    }

    /// Rejects invalid JSON that a client has sent back in quotes. Such a column is shown as a
    /// string, and storing that string would look like a fix.
    #[cfg(feature = "admin")]
    pub fn reject_quoted(&self, old: &Self) -> Result<(), Invalid> {
        let columns =
            [("dataMap", &self.data, &old.data), ("contextMap", &self.context, &old.context)];
        for (column, new, old) in columns {
            let string = filled(new).and_then(|json| serde_json::from_str::<String>(json).ok());
            if string.is_some_and(|text| filled(old) == Some(&text) && parse_exact(&text).is_err())
            {
                return Err(Invalid::new(
                    column,
                    "is the stored text, which is not JSON, in quotes",
                ));
            }
        }
        Ok(())
    }

    /// The old and new values of `fields`, for the audit trail.
    #[cfg(feature = "admin")]
    pub fn describe(&self, fields: &[&str], old: &Self) -> Value {
        let pairs = old.meaning().into_iter().zip(self.meaning());
        let changed = pairs.filter(|((field, _), _)| fields.contains(field));
        changed.map(|((field, old), (_, new))| (field, json!({"from": old, "to": new}))).collect()
    }

    /// The fields that are set, for the audit trail.
    pub fn summary(&self) -> Value {
        let is_set = |(_, value): &(&str, Value)| !value.is_null() && *value != json!({});
        self.meaning().into_iter().filter(is_set).collect()
    }

    /// A digest that changes whenever the definition's meaning does.
    pub fn revision(&self) -> String {
        digest(&[&json!(self.meaning()).to_string()])
    }

    /// Each field's name and normalized value.
    fn meaning(&self) -> [(&'static str, Value); 11] {
        let parsed = |column| match filled(column).filter(|text| *text != "null") {
            None => json!({}),
            Some(text) => parse_exact(text).unwrap_or_else(|_| json!({"not JSON": text})),
        };
        let time_zone = filled(&self.time_zone).unwrap_or_default();
        let time_zone = zone::parse_offset(time_zone).map_or_else(
            |_| Name::fold(time_zone).to_string(),
            |offset| if offset.is_zero() { "utc".into() } else { offset.to_string() },
        );
        let name = |column| json!(Name::optional(filled(column)));
        [
            ("type", json!(Name::fold(&self.task_type))),
            ("cron", json!(filled(&self.cron))),
            ("time_zone", json!(time_zone)),
            ("at", json!(self.at.map(time::ceil))),
            ("data", parsed(&self.data)),
            ("context", parsed(&self.context)),
            ("options", parsed(&self.options)),
            ("mutex", name(&self.mutex)),
            ("canary", name(&self.canary)),
            ("priority", json!(self.priority)),
            ("group", json!(exact(&self.group))),
        ]
    }
}

/// A group is compared exactly, so only the trailing spaces that MySQL ignores are dropped.
fn exact(group: &Option<String>) -> Option<String> {
    let group = group.as_deref()?.trim_end_matches(' ');
    (!group.is_empty()).then(|| group.to_owned())
}

/// Parses JSON, but keeps the digits of any number that a float would round.
fn parse_exact(json: &str) -> serde_json::Result<Value> {
    let member = |json: &RawValue| parse_exact(json.get());
    // Parsing it whole first bounds the depth.
    match serde_json::from_str(json)? {
        Value::Array(_) => {
            serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(member).collect()
        }
        Value::Object(_) => (serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?
            .into_iter())
        .map(|(key, json)| Ok((key, member(json)?)))
        .collect(),
        Value::Number(number) if number.is_f64() && json.len() > f64::DIGITS as usize => {
            Ok(json!({"digits": json}))
        }
        value => Ok(value),
    }
}

pub fn check_id(id: &str) -> Result<(), Invalid> {
    match id.trim().is_empty() || id.chars().count() > ID_CHARS {
        true => Err(Invalid::new("id", format!("must be 1 to {ID_CHARS} characters"))),
        false => check_id_is_unambiguous(id),
    }
}

/// Rejects an id that would act on another task: MySQL ignores trailing spaces, and on PostgreSQL a
/// NUL becomes U+FFFD.
pub fn check_id_is_unambiguous(id: &str) -> Result<(), Invalid> {
    super::columns::check_no_nul("id", id)?;
    match id.ends_with(' ') {
        true => Err(Invalid::new("id", format!("{id:?} must not end in a space"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests;

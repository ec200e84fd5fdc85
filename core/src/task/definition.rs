//! What a task is, apart from how far it has got: the part that operators write.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::limits::{ID_CHARS, MAX_PRIORITY};
use crate::name::{Name, digest};
use crate::schedule::recurrence::Recurrence;
use crate::schedule::{Schedule, zone};
use crate::task::{DEFAULT_PRIORITY, Invalid, TaskRow, filled};
use crate::time;
use crate::trace::TraceContext;

/// JSON is kept as text, so that an invalid row can be shown and mended. Blank means none.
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
}

impl Definition {
    /// A task that runs once, now.
    pub fn new(task_type: &str) -> Self {
        let (cron, time_zone, at, data, context, options, mutex, canary) = Default::default();
        let (task_type, priority) = (task_type.to_owned(), DEFAULT_PRIORITY.into());
        Self { task_type, cron, time_zone, at, data, context, options, mutex, canary, priority }
    }

    pub fn of(row: &TaskRow, column_zone: Offset) -> Self {
        let own = |column| filled(column).map(str::to_owned);
        let first =
            filled(&row.first_trigger_time).and_then(|it| time::from_column(it, column_zone));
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
        }
    }

    /// Has a one-shot task continue the trace, unless its context names one or has no room.
    pub fn continue_trace(&mut self, trace: &TraceContext) {
        let traced = trace.added_to(filled(&self.context)).filter(|_| filled(&self.cron).is_none());
        self.context = traced.or(self.context.take());
    }

    /// Applies the checks that a server would. The row has no times yet.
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
            ..TaskRow::default()
        };
        row.work()?;
        row.recurrence()?;
        let schedule = match &row.cron_string {
            Some(cron) => Schedule::cron(cron, filled(&row.time_zone_id).unwrap_or_default())?,
            None => Schedule::now(),
        };
        Ok((row, self.at.into_iter().fold(schedule, Schedule::not_before)))
    }

    /// The fields in which this differs from `old`, however either is spelled.
    pub fn changes_from(&self, old: &Self) -> Vec<&'static str> {
        // A one-shot task always has some time, and one that names none keeps it.
        let keeps_time = [&self.cron, &old.cron].into_iter().all(|it| filled(it).is_none());
        let at = self.at.or(old.at.filter(|_| keeps_time));
        let pairs = Self { at, ..self.clone() }.meaning().into_iter().zip(old.meaning());
        pairs.filter(|(new, old)| new != old).map(|((field, _), _)| field).collect()
    }

    /// Whether writing this over `stored` calls for its next time to be worked out afresh.
    pub fn retimes(&self, stored: &TaskRow, column_zone: Offset) -> bool {
        let Ok((wanted, _)) = self.checked("any") else { return false };
        let changes = self.changes_from(&Self::of(stored, column_zone));
        let has = |field| changes.contains(&field);
        let end = |row: &TaskRow| row.options().ok().map(|it| (it.until, it.max_rounds));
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

    /// A column that is not JSON is shown as a string. Sent back so, it would pass for mended.
    pub fn refuse_quoted(&self, old: &Self) -> Result<(), Invalid> {
        let columns =
            [("dataMap", &self.data, &old.data), ("contextMap", &self.context, &old.context)];
        for (column, new, old) in columns {
            let string = filled(new).and_then(|json| serde_json::from_str::<String>(json).ok());
            if string.is_some_and(|text| filled(old) == Some(&text) && exactly(&text).is_err()) {
                return Err(Invalid::new(
                    column,
                    "is the stored text, which is not JSON, in quotes",
                ));
            }
        }
        Ok(())
    }

    /// The old and new values of `fields`, for the audit trail.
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

    /// Differs once someone has edited the task.
    pub fn revision(&self) -> String {
        digest(&[&json!(self.meaning()).to_string()])
    }

    fn meaning(&self) -> [(&'static str, Value); 10] {
        let parsed = |column| match filled(column).filter(|text| *text != "null") {
            None => json!({}),
            Some(text) => exactly(text).unwrap_or_else(|_| json!({"not JSON": text})),
        };
        let time_zone = filled(&self.time_zone).unwrap_or_default();
        let time_zone = zone::parse_offset(time_zone).map_or_else(
            |_| Name::normalize(time_zone).to_string(),
            |it| if it.is_zero() { "utc".into() } else { it.to_string() },
        );
        let name = |column| json!(Name::optional(filled(column)));
        [
            ("type", json!(Name::normalize(&self.task_type))),
            ("cron", json!(filled(&self.cron))),
            ("time_zone", json!(time_zone)),
            ("at", json!(self.at.map(time::ceil))),
            ("data", parsed(&self.data)),
            ("context", parsed(&self.context)),
            ("options", parsed(&self.options)),
            ("mutex", name(&self.mutex)),
            ("canary", name(&self.canary)),
            ("priority", json!(self.priority)),
        ]
    }
}

/// The JSON's value, with each number that a float would round kept as its digits.
fn exactly(json: &str) -> serde_json::Result<Value> {
    let member = |json: &RawValue| exactly(json.get());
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
        false => check_id_end(id),
    }
}

/// MySQL would take such an id for the one without the spaces, and so act on another task.
pub fn check_id_end(id: &str) -> Result<(), Invalid> {
    match id.ends_with(' ') {
        true => Err(Invalid::new("id", format!("{id:?} must not end in a space"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::status::{DONE, WAITING};

    fn text(text: &str) -> Option<String> {
        Some(text.into())
    }

    #[test]
    fn another_spelling_is_no_change() {
        let old = Definition { data: text(r#"{"a":1,"b":2}"#), ..Definition::new("mail") };
        let new = Definition {
            data: text("{ \"b\": 2,\r\n \"a\": 1 }"),
            options: text("{}"),
            time_zone: text("gmt"),
            mutex: text(" "),
            ..Definition::new(" Mail")
        };
        assert_eq!(new.changes_from(&old), [""; 0]);
        assert_eq!(Definition { priority: 4, ..new }.changes_from(&old), ["priority"]);
    }

    #[test]
    fn every_digit_of_a_long_number_counts() {
        let with = |last| Definition {
            context: Some(format!(r#"{{"ids":[12345678901234567890123{last}]}}"#)),
            ..Definition::new("mail")
        };
        assert_eq!(with(1).changes_from(&with(2)), ["context"]);
    }

    /// Whether the edit moves the time of a task with this cron and status.
    fn retimes(cron: &str, status: i64, edit: impl Fn(&mut Definition)) -> bool {
        let task = Definition { cron: text(cron), options: text("{}"), ..Definition::new("mail") };
        let mut stored = task.checked("a").unwrap().0;
        stored.progress.status = status;
        stored.progress.next_trigger_time = text("2030-01-01 00:00:00.000");
        if status == DONE {
            stored.time_zone_id = text("China Standard Time");
        }
        let mut wanted = task;
        edit(&mut wanted);
        wanted.retimes(&stored, Offset::UTC)
    }

    #[test]
    fn only_what_bears_on_a_tasks_times_moves_them() {
        let zone = |name| move |task: &mut Definition| task.time_zone = text(name);
        assert!(retimes("@daily", WAITING, zone("Asia/Tokyo")));
        assert!(!retimes("@daily", WAITING, zone("UTC")));
        assert!(!retimes("@every 24h", WAITING, zone("Asia/Tokyo")));
        assert!(!retimes("", WAITING, zone("Asia/Tokyo")));
        assert!(retimes("", WAITING, |task| task.at = Some(Timestamp::UNIX_EPOCH)));
    }

    #[test]
    fn a_task_that_has_ended_is_revived_by_a_new_end_and_not_by_a_mended_zone() {
        assert!(!retimes("", DONE, |_| {}));
        assert!(!retimes("@daily", DONE, |_| {}));
        assert!(retimes("@daily", DONE, |task| task.options = text(r#"{"max_rounds": 9}"#)));
    }

    #[test]
    fn broken_data_that_comes_back_in_quotes_is_not_mended() {
        let with = |data| Definition { data: text(data), ..Definition::new("mail") };
        assert!(with(r#""{oops""#).refuse_quoted(&with("{oops")).is_err());
        assert!(with(r#""7""#).refuse_quoted(&with("7")).is_ok());
    }

    #[test]
    fn what_a_server_would_find_invalid_is_refused() {
        let fault = |it: Definition| it.checked("a").unwrap_err().column;
        let plain = || Definition::new("mail");
        assert_eq!(fault(Definition::new(" ")), "type");
        assert_eq!(fault(Definition { data: text("{"), ..plain() }), "dataMap");
        assert_eq!(fault(Definition { cron: text("daily"), ..plain() }), "cronString");
        assert_eq!(fault(Definition { time_zone: text("Mars"), ..plain() }), "timeZoneId");
        assert_eq!(fault(Definition { priority: 5, ..plain() }), "priority");
        assert_eq!(plain().checked(" ").unwrap_err().column, "id");
    }
}

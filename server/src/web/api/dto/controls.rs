//! The JSON forms of workers, controls, rollouts and calendars.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use taskbell_core::control::canary::{Rollout, Tally, Verdict};
use taskbell_core::control::{Control, Controls};
use taskbell_core::name::Name;
use taskbell_core::operation::Revisions;
use taskbell_core::schedule::calendar::{Calendar, parse_days};
use taskbell_core::worker::{WorkerRecord, WorkerState};
use utoipa::{IntoParams, ToSchema};

use super::LimitsView;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WorkerView {
    pub id: String,
    pub host: String,
    pub pid: u32,
    /// active, drained, stopping or gone.
    #[schema(value_type = String)]
    pub state: WorkerState,
    pub canary: Option<String>,
    pub types: Vec<String>,
    pub slots: usize,
    pub running: usize,
    pub alive_until: Timestamp,
    /// The revision of this worker's own drain, as opposed to its host's.
    #[serde(default)]
    pub revision: String,
}

impl WorkerView {
    pub fn of(record: &WorkerRecord, controls: &Controls, revisions: &Revisions) -> Self {
        let worker = &record.registration;
        Self {
            id: worker.id.clone(),
            host: worker.host.clone(),
            pid: worker.pid,
            state: record.state(controls),
            canary: worker.canary.as_ref().map(Name::to_string),
            types: worker.types.iter().map(Name::to_string).collect(),
            slots: worker.slots,
            running: record.running(),
            alive_until: record.alive_until,
            revision: revisions.of(Control::DrainWorker { id: worker.id.clone() }.key()).into(),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ControlsView {
    pub app_is_held: bool,
    pub held_types: Vec<String>,
    pub drained_hosts: Vec<String>,
    pub drained_workers: Vec<String>,
    /// The maximum number of concurrent runs, by type.
    pub limits: BTreeMap<String, u32>,
    /// Those and the other limits, by type.
    #[serde(default)]
    pub all_limits: BTreeMap<String, LimitsView>,
    pub promoted_versions: Vec<String>,
    pub aborted_versions: Vec<String>,
    /// Each control's revision, by kind (hold, drain_worker, drain_host, limit, rollout or verdict)
    /// and then by name. The name is blank for the whole app. A control that is not listed has the
    /// revision `none`.
    pub revisions: BTreeMap<String, BTreeMap<String, String>>,
}

impl ControlsView {
    pub fn of(controls: &Controls, revisions: &Revisions) -> Self {
        let mut view = Self { app_is_held: controls.holds_app(), ..Self::default() };
        for control in controls.0.iter().filter(|it| !matches!(it, Control::Redact { .. })) {
            let (kind, subject) = control.key();
            let subject = subject.to_owned();
            let revision = revisions.of(control.key()).to_owned();
            view.revisions.entry(kind.to_owned()).or_default().insert(subject.clone(), revision);
            match control {
                Control::Hold { task_type: Some(_) } => view.held_types.push(subject),
                Control::DrainHost { .. } => view.drained_hosts.push(subject),
                Control::DrainWorker { .. } => view.drained_workers.push(subject),
                Control::Limit { limit, .. } => {
                    view.all_limits.insert(subject.clone(), (*limit).into());
                    view.limits.extend(limit.runs.map(|runs| (subject, runs)));
                }
                Control::Verdict { verdict: Verdict::Promoted, .. } => {
                    view.promoted_versions.push(subject)
                }
                Control::Verdict { .. } => view.aborted_versions.push(subject),
                _ => {}
            }
        }
        view
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    /// The task type. Without it, the request applies to the whole app.
    #[serde(rename = "type", default, deserialize_with = "keep_blank")]
    #[param(value_type = Option<String>)]
    pub task_type: Option<Name>,
    /// The target's `revision` when it was read, or `none` if it did not exist.
    pub revision: Option<String>,
}

/// Keeps a blank type, so that it is rejected later. A script's unset variable must not select the
/// whole app.
fn keep_blank<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Name>, D::Error> {
    Name::deserialize(from).map(Some)
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutBody {
    pub version: String,
    /// Null means every type.
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// The percentage of rounds that go to the canary, from 0 to 100.
    pub percent: u8,
    /// At least 0 and less than 1. The rollout is rolled back if the canary's failure rate exceeds
    /// it.
    pub max_failure_rate: Option<f64>,
    /// How many attempts the canary must make before its failure rate counts. The default is 20.
    pub min_attempts: Option<u32>,
}

impl From<RolloutBody> for Rollout {
    fn from(body: RolloutBody) -> Self {
        let mut rollout = Self::new(&body.version, body.percent);
        rollout.task_type = Name::optional(body.task_type.as_deref());
        rollout.max_failure_rate = body.max_failure_rate;
        rollout.min_attempts = body.min_attempts.unwrap_or(rollout.min_attempts);
        rollout
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutView {
    pub rollout: RolloutBody,
    /// Why it was rolled back, if it was.
    pub rolled_back: Option<String>,
    pub canary: TallyView,
    pub stable: TallyView,
    pub revision: String,
}

impl RolloutView {
    pub fn of(rollout: &Rollout, revisions: &Revisions) -> Self {
        Self {
            rollout: RolloutBody {
                version: rollout.version.to_string(),
                task_type: rollout.task_type.as_ref().map(Name::to_string),
                percent: rollout.percent,
                max_failure_rate: rollout.max_failure_rate,
                min_attempts: Some(rollout.min_attempts),
            },
            rolled_back: rollout.rolled_back.clone(),
            canary: rollout.canary.into(),
            stable: rollout.stable.into(),
            revision: revisions.of(Control::Rollout(rollout.clone()).key()).into(),
        }
    }
}

/// Counts of a version's recent attempts.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TallyView {
    pub attempts: u64,
    pub failures: u64,
    pub failure_rate: f64,
}

impl From<Tally> for TallyView {
    fn from(tally: Tally) -> Self {
        Self {
            attempts: tally.attempts,
            failures: tally.failures,
            failure_rate: tally.failure_rate(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CalendarBody {
    /// The weekly days off, from 1 (Monday) to 7. The default is 6 and 7.
    pub weekend: Option<Vec<i8>>,
    /// Each item is a date that starts with the full year, or a range such as
    /// `2030-10-01..2030-10-07`.
    #[serde(default, deserialize_with = "deserialize_days")]
    pub days_off: Vec<Date>,
    /// Weekend days that count as working days.
    #[serde(default, deserialize_with = "deserialize_days")]
    pub working_days: Vec<Date>,
}

fn deserialize_days<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Date>, D::Error> {
    let mut days = Vec::new();
    for text in Vec::<String>::deserialize(from)? {
        match parse_days(&text) {
            Ok(parsed) => days.extend(parsed),
            // Clients that have no date type send the date's midnight, which `Date` parses.
            Err(cause) => days.push(text.parse().map_err(|_| D::Error::custom(cause))?),
        }
    }
    Ok(days)
}

impl From<CalendarBody> for Calendar {
    fn from(body: CalendarBody) -> Self {
        let mut calendar = Self::new();
        if let Some(weekend) = body.weekend {
            calendar = calendar.weekend_by_number(weekend);
        }
        calendar.days_off(body.days_off).working_days(body.working_days)
    }
}

impl From<Calendar> for CalendarBody {
    fn from(calendar: Calendar) -> Self {
        let (weekend, days_off, working_days) = calendar.into_parts();
        Self { weekend: Some(weekend), days_off, working_days }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CalendarView {
    pub name: String,
    /// You can edit this and PUT it back.
    pub calendar: CalendarBody,
    /// Pass it to a PUT, which then fails if someone else has changed or deleted the calendar.
    pub revision: String,
}

impl CalendarView {
    pub fn of((name, calendar): (Name, Calendar), revisions: &Revisions) -> Self {
        let revision = revisions.of_calendar(name.as_str()).into();
        Self { name: name.to_string(), calendar: calendar.into(), revision }
    }
}

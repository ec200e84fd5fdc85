//! Workers, and what operators order for a whole app.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use taskbell_core::control::canary::{Rollout, Tally, Verdict};
use taskbell_core::control::operation::Revisions;
use taskbell_core::control::{Control, Controls};
use taskbell_core::name::Name;
use taskbell_core::schedule::calendar::{Calendar, parse_days};
use taskbell_core::worker::{WorkerRecord, WorkerState};
use utoipa::{IntoParams, ToSchema};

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
    /// That of its own drain.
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

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct ControlsView {
    pub app_is_held: bool,
    pub held_types: Vec<String>,
    pub drained_hosts: Vec<String>,
    pub drained_workers: Vec<String>,
    /// The most runs at once, by type.
    pub limits: BTreeMap<String, u32>,
    pub promoted_versions: Vec<String>,
    pub aborted_versions: Vec<String>,
    /// By kind (hold, drain_worker, drain_host, limit, rollout or verdict) and name, which is blank
    /// for the whole app. One that is not here has the revision `none`.
    pub revisions: BTreeMap<String, BTreeMap<String, String>>,
}

impl ControlsView {
    pub fn of(controls: &Controls, revisions: &Revisions) -> Self {
        let mut view = Self { app_is_held: controls.holds_app(), ..Self::default() };
        for control in &controls.0 {
            let (kind, subject) = (control.key().0.to_owned(), control.key().1.to_owned());
            let revision = revisions.of(control.key()).to_owned();
            view.revisions.entry(kind).or_default().insert(subject.clone(), revision);
            match control {
                Control::Hold { task_type: Some(_) } => view.held_types.push(subject),
                Control::DrainHost { .. } => view.drained_hosts.push(subject),
                Control::DrainWorker { .. } => view.drained_workers.push(subject),
                Control::Limit { runs, .. } => view.limits.extend([(subject, *runs)]),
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
    /// Without it, the whole app.
    #[serde(rename = "type", default, deserialize_with = "even_if_blank")]
    #[param(value_type = Option<String>)]
    pub task_type: Option<Name>,
    /// Its `revision` when it was read, or `none` if it did not exist.
    pub revision: Option<String>,
}

/// A script's unset variable must be refused, not taken for the whole app.
fn even_if_blank<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Name>, D::Error> {
    Name::deserialize(from).map(Some)
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitBody {
    pub runs: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutBody {
    pub version: String,
    /// Null is every type.
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// The share of rounds that go to the canary, from 0 to 100.
    pub percent: u8,
    /// From 0 to below 1. Past it, the rollout is rolled back.
    pub max_failure_rate: Option<f64>,
    /// The canary's attempts before its failure rate counts; 20 by default.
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

#[derive(Debug, Serialize, ToSchema)]
pub struct RolloutView {
    pub rollout: RolloutBody,
    /// Why it was rolled back, if it was.
    pub rolled_back: Option<String>,
    pub canary: TallyView,
    pub stable: TallyView,
    pub revision: String,
}

impl RolloutView {
    pub fn of(it: &Rollout, revisions: &Revisions) -> Self {
        let rollout = RolloutBody {
            version: it.version.to_string(),
            task_type: it.task_type.as_ref().map(Name::to_string),
            percent: it.percent,
            max_failure_rate: it.max_failure_rate,
            min_attempts: Some(it.min_attempts),
        };
        let (canary, stable) = (it.canary.into(), it.stable.into());
        let revision = revisions.of(Control::Rollout(it.clone()).key()).into();
        Self { rollout, rolled_back: it.rolled_back.clone(), canary, stable, revision }
    }
}

/// Recent attempts.
#[derive(Debug, Serialize, ToSchema)]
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
    /// The days of each week that are off, from 1 (Monday) to 7; 6 and 7 by default.
    pub weekend: Option<Vec<i8>>,
    /// Each is a date that starts with its year in full, or a range: `2030-10-01..2030-10-07`.
    #[serde(default, deserialize_with = "typed_days")]
    pub days_off: Vec<Date>,
    /// Weekend days that are worked.
    #[serde(default, deserialize_with = "typed_days")]
    pub working_days: Vec<Date>,
}

fn typed_days<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Date>, D::Error> {
    // Clients that have no type for a date send its midnight.
    let days = |text: &String| parse_days(text).or_else(|it| Ok(vec![text.parse().or(Err(it))?]));
    let days: Result<Vec<_>, String> = Vec::deserialize(from)?.iter().map(days).collect();
    Ok(days.map_err(D::Error::custom)?.concat())
}

impl From<CalendarBody> for Calendar {
    fn from(body: CalendarBody) -> Self {
        let calendar = body.weekend.into_iter().fold(Self::new(), Self::weekend_by_number);
        calendar.days_off(body.days_off).working_days(body.working_days)
    }
}

impl From<Calendar> for CalendarBody {
    fn from(calendar: Calendar) -> Self {
        let (weekend, days_off, working_days) = calendar.into_parts();
        Self { weekend: Some(weekend), days_off, working_days }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CalendarView {
    pub name: String,
    /// Can be edited and PUT back.
    pub calendar: CalendarBody,
    /// Pass it to that PUT to have it refused if someone else has changed or removed the calendar.
    pub revision: String,
}

impl CalendarView {
    pub fn of((name, calendar): (Name, Calendar), revisions: &Revisions) -> Self {
        let revision = revisions.of_calendar(name.as_str()).into();
        Self { name: name.to_string(), calendar: calendar.into(), revision }
    }
}

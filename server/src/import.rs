//! What another scheduler's jobs become here, and what is lost on the way.

pub mod crontab;
pub mod elasticjob;
mod quartz;
pub mod spring;
pub mod xxl_job;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use taskbell_core::duration::DurationText;
use taskbell_core::name::Name;
use taskbell_core::schedule::recurrence::Recurrence;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::options::Options;
use taskbell_core::task::{Invalid, MANUAL_ONLY};
use taskbell_core::time;

/// What the source does not say.
#[derive(Clone, Debug)]
pub struct Setup {
    /// That of the old scheduler's machine.
    pub zone: Option<String>,
    /// Goes before each id, and before each type that the import makes up.
    pub prefix: String,
    /// No round is due before this.
    pub start: Option<Timestamp>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Timing {
    Cron(String),
    /// Keeps in step with the old scheduler's next time, if it has one.
    Every(Duration, Option<Timestamp>),
    /// The task with this id.
    After(String),
    OnRequest,
}

/// What a worker's file must say for a type. No row holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Handler {
    /// `env` holds `NAME=value`. Other users can see arguments, but not variables.
    Command {
        command: Vec<String>,
        user: Option<String>,
        env: Vec<String>,
    },
    Http {
        url: String,
        method: String,
    },
}

/// A job in Taskbell's terms, not yet checked.
#[derive(Clone)]
struct Draft {
    id: String,
    task_type: String,
    timing: Timing,
    zone: Option<String>,
    data: Option<String>,
    options: Options,
    mutex: Option<String>,
    handler: Option<Handler>,
    is_disabled: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub id: String,
    pub definition: Definition,
    pub timing: Timing,
    pub is_disabled: bool,
}

/// Something that is not carried over. It never quotes a value that may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    /// A line or a job of the source.
    pub place: String,
    pub setting: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    pub handlers: BTreeMap<Name, Handler>,
    pub notes: Vec<Note>,
    /// Jobs that cannot be read, as opposed to those that have no counterpart.
    pub faults: Vec<Note>,
    ids: HashSet<Name>,
}

impl Note {
    fn new(place: &str, setting: &str, reason: impl ToString) -> Self {
        Self { place: place.into(), setting: setting.into(), reason: reason.to_string() }
    }
}

impl Timing {
    /// The `misfire_after` of a job that does not catch up on the slots that pass during a round.
    ///
    /// It also drops a slot that waits for a busy worker, which costs more the rarer slots are. So
    /// it is a sixtieth of the shortest gap, from a second up to the default of a minute.
    fn short_misfire_threshold(&self) -> Option<DurationText> {
        const SLOTS_SAMPLED: usize = 64;
        // A short gap shows by then, and later slots may be decades apart and slow to find.
        const SPAN_SAMPLED: Duration = Duration::from_hours(48);
        let gap = match self {
            Self::Cron(cron) => {
                // From a fixed time, so that each import gives the same.
                let (recurrence, start) =
                    (Recurrence::parse(cron, TimeZone::UTC).ok()?, Timestamp::UNIX_EPOCH);
                let mut slots = recurrence.upcoming(start, start).take(SLOTS_SAMPLED).peekable();
                let end = time::after(*slots.peek()?, SPAN_SAMPLED);
                let slots = Vec::from_iter(slots.take_while(|slot| *slot <= end));
                slots.windows(2).map(|pair| time::between(pair[0], pair[1])).min()?
            }
            Self::Every(period, _) => *period,
            Self::After(_) | Self::OnRequest => return None,
        };
        let seconds = (gap.as_secs() / 60).max(1);
        (seconds < 60).then(|| DurationText(Duration::from_secs(seconds)))
    }
}

impl Job {
    pub fn lacks_zone(&self) -> bool {
        matches!(self.timing, Timing::Cron(_)) && self.definition.time_zone.is_none()
    }
}

impl Plan {
    fn note(&mut self, place: &str, setting: &str, reason: impl ToString) {
        self.notes.push(Note::new(place, setting, reason));
    }

    fn leave_out(&mut self, place: &str, setting: &str, reason: &str) {
        self.note(place, setting, format!("the job is left out: {reason}"));
    }

    fn fault(&mut self, place: &str, Invalid { column, cause, .. }: Invalid) {
        // They describe a task that will not be made.
        while self.notes.pop_if(|note| note.place == place).is_some() {}
        let setting = if column == "cronString" { "cron" } else { column };
        self.faults.push(Note::new(place, setting, cause));
    }

    fn add(&mut self, place: &str, draft: Draft, setup: &Setup) {
        let definition = draft.definition(setup);
        let recurrence = match definition.checked(&draft.id).and_then(|(row, _)| row.recurrence()) {
            Ok(recurrence) => recurrence,
            Err(fault) => return self.fault(place, fault),
        };
        let earliest = setup.earliest();
        if recurrence.is_some_and(|it| it.first_from(earliest, earliest).is_none()) {
            // A date that is past or impossible is a usual way to keep a job for running by hand.
            self.note(place, "cron", "never fires again, so the task runs only on request");
            return self.add(place, Draft { timing: Timing::OnRequest, ..draft }, setup);
        }
        let Draft { id, timing, handler, is_disabled, .. } = draft;
        // Folded, since a job's name may be its type too, and two such jobs would share a handler.
        if !self.ids.insert(Name::normalize(&id)) {
            let cause = format!("{id:?} is another job's too, or differs only in letter case");
            return self.fault(place, Invalid::new("id", cause));
        }
        self.handlers.extend(handler.map(|it| (Name::normalize(&definition.task_type), it)));
        self.jobs.push(Job { id, definition, timing, is_disabled });
    }
}

impl Setup {
    fn earliest(&self) -> Timestamp {
        self.start.map_or(self.now, |start| start.max(self.now))
    }
}

impl Draft {
    fn definition(&self, setup: &Setup) -> Definition {
        let mut options = self.options.clone();
        let (cron, at) = match &self.timing {
            Timing::Cron(cron) => (Some(cron.clone()), setup.start),
            Timing::Every(period, next) => {
                let earliest = setup.earliest();
                let in_step = |next| Recurrence::Every(*period).first_from(next, earliest);
                let first = next.and_then(in_step).unwrap_or(time::after(earliest, *period));
                (Some(format!("@every {}s", period.as_secs())), Some(first))
            }
            Timing::After(parent) => {
                options.after = Some(vec![parent.clone()]);
                (None, setup.start)
            }
            Timing::OnRequest => (None, Some(MANUAL_ONLY)),
        };
        if cron.is_none() {
            (options.misfire, options.misfire_after) = (None, None);
        }
        Definition {
            cron,
            at,
            time_zone: self.zone.clone().or(setup.zone.clone()),
            data: self.data.clone(),
            options: options.to_json(),
            mutex: self.mutex.clone(),
            ..Definition::new(&self.task_type)
        }
    }
}

#[cfg(test)]
fn setup() -> Setup {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    Setup { zone: Some("Europe/Paris".into()), prefix: String::new(), start: None, now }
}

/// Each note's place and setting.
#[cfg(test)]
fn heads(notes: &[Note]) -> Vec<String> {
    notes.iter().map(|note| format!("{}: {}", note.place, note.setting)).collect()
}

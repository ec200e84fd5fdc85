//! Reads another scheduler's jobs, converts them to tasks, and notes what cannot be carried over.

pub mod crontab;
pub mod elasticjob;
pub(crate) mod error;
pub(crate) mod handlers;
pub(crate) mod ids;
pub(crate) mod input;
mod properties_file;
mod quartz;
mod quartz_cron;
pub(crate) mod source;
pub mod spring;
mod xxl_job;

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
use taskbell_core::task::{DEFAULT_PRIORITY, Invalid, MANUAL_ONLY};
use taskbell_core::time;

use self::ids::ReadableId;

const FILE_NOT_FOUND: &str = "is not found; name it too, or pass --classpath, if jobs depend on it";

/// The information that an import needs in addition to its source.
#[derive(Clone, Debug)]
pub struct ImportOptions {
    /// The time zone of the old scheduler's machine.
    pub zone: Option<String>,
    /// Prepended to each id, and to each type that the import generates.
    pub prefix: String,
    /// No round is due before this.
    pub start: Option<Timestamp>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Timing {
    Cron(String),
    /// A fixed interval, aligned with the old scheduler's next fire time if that is known.
    Every(Duration, Option<Timestamp>),
    Once(Timestamp),
    /// Runs after the task with this id.
    After(String),
    OnRequest,
}

/// The handler that a worker's configuration needs for a type. It is never stored in the database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Handler {
    /// `env` holds `NAME=value` entries. Other users can see a process's arguments, but not its
    /// variables.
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

/// A converted job that has not been validated yet.
#[derive(Clone)]
struct Draft {
    id: String,
    task_type: String,
    timing: Timing,
    /// The job's own start time.
    not_before: Option<Timestamp>,
    zone: Option<String>,
    priority: i64,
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

/// A setting that is not carried over, or an error. It never quotes a value that may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    /// The line or job in the source that the note is about.
    pub place: String,
    pub setting: String,
    pub reason: String,
}

/// The tasks and handlers that an import would create.
#[derive(Debug, Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    pub handlers: BTreeMap<Name, Handler>,
    pub notes: Vec<Note>,
    /// The jobs that cannot be read, and Quartz's triggers that no schedule fits.
    pub errors: Vec<Note>,
    /// By generated id. It includes the parents that are not in this import.
    pub(crate) readable_ids: BTreeMap<String, ReadableId>,
    ids: HashSet<Name>,
}

impl Note {
    fn new(place: &str, setting: &str, reason: impl ToString) -> Self {
        Self { place: place.into(), setting: setting.into(), reason: reason.to_string() }
    }
}

impl Timing {
    /// The `misfire_after` for a job that does not catch up on fire times that pass during a round.
    ///
    /// The threshold also drops a fire time that is waiting for a busy worker, which matters more
    /// for a job that rarely fires. So it is 1/60 of the shortest gap between fire times, from one
    /// second up to the default of one minute.
    fn short_misfire_threshold(&self) -> Option<DurationText> {
        const MAX_SAMPLES: usize = 64;
        // A short gap shows up within this span. Later fire times may be decades apart and slow to
        // find.
        const SPAN_SAMPLED: Duration = Duration::from_hours(48);
        let gap = match self {
            Self::Cron(cron) => {
                // Start from a fixed time, so that every import gives the same result.
                let recurrence = Recurrence::parse(cron, TimeZone::UTC).ok()?;
                let start = Timestamp::UNIX_EPOCH;
                let mut fire_times = recurrence.upcoming(start, start).take(MAX_SAMPLES).peekable();
                let end = time::after(*fire_times.peek()?, SPAN_SAMPLED);
                let fire_times =
                    Vec::from_iter(fire_times.take_while(|fire_time| *fire_time <= end));
                fire_times.windows(2).map(|pair| time::between(pair[0], pair[1])).min()?
            }
            Self::Every(period, _) => *period,
            Self::Once(_) | Self::After(_) | Self::OnRequest => return None,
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
    /// A file that the source refers to, and whose jobs the plan therefore lacks.
    pub fn missing_file(&self) -> Option<&str> {
        self.notes.iter().find(|note| note.reason == FILE_NOT_FOUND).map(|note| &*note.setting)
    }

    fn note(&mut self, place: &str, setting: &str, reason: impl ToString) {
        self.notes.push(Note::new(place, setting, reason));
    }

    fn skip(&mut self, place: &str, setting: &str, reason: &str) {
        self.note(place, setting, format!("the job is left out: {reason}"));
    }

    /// Drops the notes of a job whose task will not be created.
    fn forget_notes(&mut self, place: &str) {
        while self.notes.pop_if(|note| note.place == place).is_some() {}
    }

    fn add_error(&mut self, place: &str, Invalid { column, cause, .. }: Invalid) {
        self.forget_notes(place);
        let setting = if column == "cronString" { "cron" } else { column };
        self.errors.push(Note::new(place, setting, cause));
    }

    fn add(&mut self, place: &str, draft: Draft, setup: &ImportOptions) {
        let definition = draft.definition(setup);
        let recurrence = match definition.checked(&draft.id).and_then(|(row, _)| row.recurrence()) {
            Ok(recurrence) => recurrence,
            Err(error) => return self.add_error(place, error),
        };
        let earliest = definition.at.map_or(setup.now, |at| at.max(setup.now));
        let end = draft.options.until.as_ref().map(|until| until.0.in_zone(&TimeZone::UTC));
        let fires = |recurrence: Recurrence| {
            let first = recurrence.first_from(earliest, earliest);
            first.is_some_and(|first| end.is_none_or(|end| first <= end))
        };
        if !recurrence.is_none_or(fires) {
            // A past or impossible date is a common way to define a job that is only run manually.
            self.note(place, "cron", "never fires again, so the task runs only on request");
            return self.add(place, Draft { timing: Timing::OnRequest, ..draft }, setup);
        }
        let Draft { id, timing, handler, is_disabled, .. } = draft;
        // Compare normalized ids. A job's name may also be its type, and two types that differ only
        // in letter case would share a handler.
        if !self.ids.insert(Name::fold(&id)) {
            let cause = format!("{id:?} is another job's too, or differs only in letter case");
            return self.add_error(place, Invalid::new("id", cause));
        }
        if let Some(handler) = handler {
            self.handlers.insert(Name::fold(&definition.task_type), handler);
        }
        self.jobs.push(Job { id, definition, timing, is_disabled });
    }
}

impl ImportOptions {
    fn earliest(&self) -> Timestamp {
        self.start.map_or(self.now, |start| start.max(self.now))
    }
}

impl Draft {
    fn new(id: String, task_type: String, timing: Timing) -> Self {
        Self {
            id,
            task_type,
            timing,
            not_before: None,
            zone: None,
            priority: DEFAULT_PRIORITY.into(),
            data: None,
            options: Options::default(),
            mutex: None,
            handler: None,
            is_disabled: false,
        }
    }

    fn definition(&self, setup: &ImportOptions) -> Definition {
        let mut options = self.options.clone();
        let (cron, at) = match &self.timing {
            Timing::Cron(cron) => {
                let own_start = self.not_before.filter(|start| *start > setup.now);
                (Some(cron.clone()), setup.start.max(own_start))
            }
            Timing::Every(period, next) => {
                let earliest = setup.earliest();
                let in_step =
                    |next| Recurrence::Every(*period).first_from(next, earliest.max(next));
                let first = next.and_then(in_step).unwrap_or(time::after(earliest, *period));
                let cron = match period.subsec_millis() {
                    0 => format!("@every {}s", period.as_secs()),
                    _ => format!("@every {}ms", period.as_millis()),
                };
                (Some(cron), Some(first))
            }
            // A start in the past is left out, since a new time would make `--overwrite` run the
            // task again.
            Timing::Once(at) => (None, setup.start.filter(|it| *it > setup.now).max(Some(*at))),
            Timing::After(parent) => {
                options.after = Some(vec![parent.clone()]);
                (None, setup.start)
            }
            Timing::OnRequest => (None, Some(MANUAL_ONLY)),
        };
        if cron.is_none() {
            options.misfire = None;
            options.misfire_after = None;
            options.until = None;
            options.max_rounds = None;
        }
        Definition {
            cron,
            at,
            time_zone: self.zone.clone().or(setup.zone.clone()),
            data: self.data.clone(),
            options: options.to_json(),
            mutex: self.mutex.clone(),
            priority: self.priority,
            ..Definition::new(&self.task_type)
        }
    }
}

#[cfg(test)]
fn setup() -> ImportOptions {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    ImportOptions { zone: Some("Europe/Paris".into()), prefix: String::new(), start: None, now }
}

/// Each note's place and setting.
#[cfg(test)]
fn note_keys(notes: &[Note]) -> Vec<String> {
    notes.iter().map(|note| format!("{}: {}", note.place, note.setting)).collect()
}

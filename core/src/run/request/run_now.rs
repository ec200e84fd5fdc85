//! Decides what "run now" does, given the task's open round and pending requests.

use super::Request;
use crate::run::Origin;
use crate::task::definition::Definition;
use crate::task::{Invalid, MANUAL_ONLY, TaskRow, status};
use crate::time::Moment;

/// A task's open round and pending requests. A round that is being cancelled is left out.
#[derive(Clone, Debug, Default)]
pub struct InProgress {
    /// The origin of the open round.
    pub origin: Option<Origin>,
    /// A run of that round waits for a retry, or for the end of a snooze or of its jitter.
    pub is_delayed: bool,
    /// The request that it was opened for.
    pub open: Option<Request>,
    pub waiting: Vec<Request>,
}

impl InProgress {
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.open.iter().chain(&self.waiting)
    }
}

/// What the store must write. If nothing is set, the work is already pending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunNow {
    /// Make the task due now.
    pub retime: bool,
    pub resume: bool,
    /// Make the open round's delayed runs due now.
    pub wake: bool,
    /// The request for an extra round. With `wake`, a scheduled open round takes its place, and the
    /// request is stored as that round's, so that repeating it adds no round.
    pub request: Option<Request>,
}

impl RunNow {
    pub fn of(
        task: &TaskRow,
        data: Option<String>,
        in_progress: &InProgress,
        at: Moment,
    ) -> Result<Self, Invalid> {
        let data_map = data.clone().or(task.data_map.clone());
        TaskRow { data_map, ..task.clone() }.work()?;
        let progress = &task.progress;
        let nothing = Self::default();
        let has_own_data = same_data(task, &data, &None);
        let is_scheduled = in_progress.origin == Some(Origin::Schedule);

        // A one-shot task has one run, and that is brought forward.
        if runs_once(task) && has_own_data && !progress.has_ended() && !progress.is_cancelled() {
            let timing = task.timing(at.column_zone)?;
            let due = timing.next.max(timing.first);
            let runs_only_manually = due >= Some(MANUAL_ONLY);
            if !runs_only_manually {
                return Ok(Self {
                    retime: !is_scheduled && due > Some(at.now),
                    resume: progress.status == status::PAUSED,
                    wake: in_progress.is_delayed,
                    request: None,
                });
            }
        }

        let is_failed = runs_once(task) && progress.status == status::FAILED;
        let covers_request = |other: &Request| {
            let is_alike = other.origin == Origin::Manual || runs_once(task);
            (is_alike && same_data(task, &data, &other.data)) || (is_failed && has_own_data)
        };
        if in_progress.open.as_ref().is_some_and(covers_request) {
            return Ok(Self { wake: in_progress.is_delayed, ..nothing });
        }
        // An extra round would wait behind the retry.
        let is_in_the_way = in_progress.is_delayed
            && has_own_data
            && in_progress.origin.is_some_and(|origin| origin.may_run(progress));
        if in_progress.waiting.iter().any(covers_request) {
            return Ok(Self { wake: is_in_the_way, ..nothing });
        }
        let wake = is_in_the_way && !(is_scheduled && in_progress.open.is_some());
        let request = Request { data, ..Request::new(Origin::Manual, at.now) };
        Ok(Self { wake, request: Some(request), ..nothing })
    }
}

pub(super) fn runs_once(task: &TaskRow) -> bool {
    !task.is_recurring() && !task.has_parents()
}

/// Whether both mean the same data, whatever their spelling. `None` means the row's data.
pub(super) fn same_data(task: &TaskRow, one: &Option<String>, other: &Option<String>) -> bool {
    let with = |data: &Option<String>| Definition {
        data: data.clone().or(task.data_map.clone()),
        ..Definition::new("any")
    };
    with(one).changes_from(&with(other)).is_empty()
}

#[cfg(test)]
mod tests {
    use jiff::tz::Offset;

    use super::*;
    use crate::task::{OpenRound, Progress};

    const LATER: &str = "2040-01-01 00:00:00.000";
    const EARLIER: &str = "2020-01-01 00:00:00.000";
    const OTHER: Option<&str> = Some(r#"{"other": 1}"#);

    fn task(status: i64, next: &str) -> TaskRow {
        let progress =
            Progress { status, next_trigger_time: Some(next.into()), ..Progress::default() };
        TaskRow { task_type: "job".into(), progress, ..TaskRow::default() }
    }

    fn daily() -> TaskRow {
        TaskRow { cron_string: Some("@daily".into()), ..task(status::WAITING, LATER) }
    }

    fn request(origin: Origin, data: Option<&str>) -> Request {
        Request { data: data.map(Into::into), ..Request::new(origin, Default::default()) }
    }

    fn waiting(origin: Origin, data: Option<&str>) -> InProgress {
        InProgress { waiting: vec![request(origin, data)], ..InProgress::default() }
    }

    fn open(origin: Origin, is_delayed: bool) -> InProgress {
        let open = origin.is_extra().then(|| request(origin, None));
        InProgress { origin: Some(origin), is_delayed, open, waiting: Vec::new() }
    }

    #[test]
    fn work_that_is_on_its_way_is_brought_forward_and_never_added() {
        use Origin::*;
        use status::*;
        let idle = InProgress::default;
        let mut cancelled = task(RUNNING, EARLIER);
        cancelled.progress.open = Some(OpenRound { cancelled: true, ..OpenRound::default() });
        let cases = [
            (task(WAITING, LATER), None, idle(), "retime"),
            (task(WAITING, LATER), Some(" { } "), idle(), "retime"),
            (task(WAITING, LATER), OTHER, idle(), "request"),
            (task(PAUSED, LATER), None, idle(), "retime resume"),
            (task(WAITING, EARLIER), None, idle(), ""),
            (task(WAITING, "9999-12-31 00:00:00.000"), None, idle(), "request"),
            (task(WAITING, "9000-01-01 00:00:00.000"), None, idle(), "request"),
            (task(RUNNING, EARLIER), None, open(Schedule, false), ""),
            (task(RUNNING, EARLIER), None, open(Schedule, true), "wake"),
            (cancelled, None, idle(), "request"),
            (task(DONE, EARLIER), None, idle(), "request"),
            (task(FAILED, EARLIER), None, idle(), "request"),
            (task(FAILED, EARLIER), None, waiting(Manual, None), ""),
            (task(FAILED, EARLIER), None, waiting(Manual, OTHER), ""),
            (task(FAILED, EARLIER), None, open(Rerun, false), ""),
            (task(FAILED, EARLIER), None, open(Manual, true), "wake"),
            (daily(), None, idle(), "request"),
            (daily(), None, open(Schedule, false), "request"),
            (daily(), None, open(Schedule, true), "wake request"),
            (daily(), None, open(Backfill, true), "wake request"),
            (daily(), OTHER, open(Backfill, true), "request"),
            (daily(), None, open(Manual, false), ""),
            (daily(), Some(r#"{"other":1}"#), waiting(Manual, OTHER), ""),
            (daily(), None, waiting(Manual, OTHER), "request"),
            (daily(), None, waiting(Rerun, None), "request"),
        ];
        let at = Moment { now: "2030-01-01T00:00Z".parse().unwrap(), column_zone: Offset::UTC };
        for (task, data, in_progress, expected) in cases {
            let it = RunNow::of(&task, data.map(Into::into), &in_progress, at).unwrap();
            let flags = [it.retime, it.resume, it.wake, it.request.is_some()];
            let words = ["retime", "resume", "wake", "request"].into_iter().zip(flags);
            let words: Vec<_> = words.filter(|(_, is_set)| *is_set).map(|(word, _)| word).collect();
            assert_eq!(words.join(" "), expected, "{task:?} {data:?} {in_progress:?}");
        }
    }
}

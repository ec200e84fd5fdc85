//! Decides whether a delay or a wait for a signal is over.

use jiff::Timestamp;

use crate::run::signal::Signal;
use crate::run::step::{Step, StepError, StoredStep, Suspension, Wait};
use crate::task::valid_json;
use crate::time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Waited {
    Done(Step),
    Suspended(Suspension),
}

#[derive(Debug, PartialEq, Eq)]
pub struct WaitDecision {
    pub waited: Waited,
    pub new_steps: Vec<Step>,
    /// The id of the signal to delete in the same transaction.
    pub taken_signal: Option<u64>,
}

/// `stored` has the run's rows under the wait's name, and `signal` is the oldest unread one that
/// would end it. A signal wins over a timeout that is not stored yet, so a slow worker misses none.
pub fn wait(
    wait: &Wait,
    stored: &[StoredStep],
    signal: Option<&Signal>,
    now: Timestamp,
) -> Result<WaitDecision, StepError> {
    let start = wait.start();
    start.check()?;
    stored.iter().try_for_each(|row| row.step.check_kind(start.kind))?;
    let mut new_steps = Vec::new();
    if let Some(done) = stored.iter().find(|row| row.step.is_done()) {
        let waited = Waited::Done(done.step.clone());
        return Ok(WaitDecision { waited, new_steps, taken_signal: None });
    }
    let (started_at, duration) =
        stored.first().map_or((now, start.wait), |row| (row.stored_at, row.step.wait));
    let until = time::after(started_at, duration.unwrap_or_default());
    new_steps.extend(stored.is_empty().then_some(start));

    let timed_out = Step::done(&wait.name, wait.kind(), None);
    let waited = match signal {
        Some(signal) => {
            let data = valid_json("data", &signal.data).map_err(|invalid| {
                let remedy = format!("fix or delete the row {} of TaskSignal", signal.id);
                StepError::new(&wait.name, format!("the signal's {invalid}; {remedy}, and rerun"))
            })?;
            let (value, signal) = (Some(data.to_owned()), Some(signal.name.clone()));
            Waited::Done(Step { value, signal, ..timed_out })
        }
        None if now >= until => Waited::Done(timed_out),
        None => {
            let Wait { name, signals, .. } = wait.clone();
            Waited::Suspended(Suspension { name, signals, until })
        }
    };
    if let Waited::Done(step) = &waited {
        new_steps.push(step.clone());
    }
    Ok(WaitDecision { waited, new_steps, taken_signal: signal.map(|signal| signal.id) })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn signal(data: &str) -> Signal {
        Signal { id: 7, name: "bank".into(), data: Some(data.into()), sent_at: at(0) }
    }

    /// Calls the wait at `second`, stores what it decides, and returns that.
    fn call(
        stored: &mut Vec<StoredStep>,
        seconds: u64,
        signal: Option<Signal>,
        second: i64,
    ) -> WaitDecision {
        let call = Wait::for_signal("bank", Duration::from_secs(seconds));
        let decision = wait(&call, stored, signal.as_ref(), at(second)).unwrap();
        let rows = decision.new_steps.iter().cloned();
        stored.extend(rows.map(|step| StoredStep { step, attempt: 1, stored_at: at(second) }));
        decision
    }

    fn value(decision: WaitDecision) -> (Option<String>, Option<u64>) {
        let Waited::Done(step) = decision.waited else { panic!("it is suspended") };
        (step.value, decision.taken_signal)
    }

    #[test]
    fn the_first_call_fixes_the_time_and_a_stored_timeout_takes_no_signal() {
        let stored = &mut Vec::new();
        for (seconds, second) in [(10, 100), (500, 109)] {
            let Waited::Suspended(it) = call(stored, seconds, None, second).waited else {
                panic!()
            };
            assert_eq!(it.until, at(110));
        }
        assert_eq!(value(call(stored, 500, None, 110)), (None, None));
        assert_eq!(value(call(stored, 500, Some(signal("1")), 111)), (None, None));
        assert_eq!(stored.len(), 2);
    }

    #[test]
    fn a_signal_is_taken_once_however_late_the_run_resumes() {
        let stored = &mut Vec::new();
        call(stored, 10, None, 100);
        assert_eq!(value(call(stored, 10, Some(signal("1")), 999)), (Some("1".into()), Some(7)));
        assert_eq!(value(call(stored, 10, Some(signal("2")), 999)), (Some("1".into()), None));
    }

    #[test]
    fn a_signal_without_data_is_not_a_timeout_and_bad_data_names_its_row() {
        for data in ["", " null\r\n"] {
            let decision = call(&mut Vec::new(), 10, Some(signal(data)), 0);
            assert_eq!(value(decision).0.as_deref(), Some("{}"));
        }
        let call = Wait::for_signal("bank", Duration::ZERO);
        let error = wait(&call, &[], Some(&signal("{ok}")), at(0)).unwrap_err().to_string();
        assert!(error.starts_with("step `bank`: ") && error.contains("row 7"), "{error}");
    }
}

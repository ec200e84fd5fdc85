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

/// Decides a wait that has started and not ended. `signal` is the oldest unread one that would end
/// it. A signal wins over a timeout that is not stored yet, so a slow worker misses none.
pub fn wait(
    wait: &Wait,
    start: &StoredStep,
    signal: Option<&Signal>,
    now: Timestamp,
) -> Result<Waited, StepError> {
    let until = time::after(start.stored_at, start.step.wait.unwrap_or_default());
    let timed_out = Step::done(&wait.name, wait.kind(), None);
    Ok(match signal {
        Some(signal) => {
            let data = valid_json("data", &signal.data).map_err(|invalid| {
                let remedy = format!("fix or delete the row {} of TaskSignal", signal.id);
                StepError::new(&wait.name, format!("the signal's {invalid}; {remedy}, and rerun"))
            })?;
            let (value, signal) = (Some(data.to_owned()), Some(signal.name.clone()));
            Waited::Done(Step { value, signal, ..timed_out })
        }
        None if until <= now => Waited::Done(timed_out),
        None => {
            let Wait { name, signals, .. } = wait.clone();
            Waited::Suspended(Suspension { name, signals, until })
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Decides a wait of ten seconds that started at 100, and whose code now asks for an hour.
    fn decide(data: Option<&str>, second: i64) -> Result<Waited, StepError> {
        let call = |seconds| Wait::for_signal("bank", Duration::from_secs(seconds));
        let start = StoredStep { step: call(10).start(), attempt: 1, stored_at: at(100) };
        let signal = data.map(|data| Signal {
            id: 7,
            name: "bank".into(),
            data: Some(data.into()),
            sent_at: at(0),
        });
        wait(&call(3600), &start, signal.as_ref(), at(second))
    }

    fn value(data: Option<&str>, second: i64) -> Option<String> {
        let Ok(Waited::Done(step)) = decide(data, second) else { panic!("it is not done") };
        step.value
    }

    #[test]
    fn the_first_call_fixes_the_time_and_a_signal_wins_however_late_the_run_resumes() {
        assert!(matches!(decide(None, 109), Ok(Waited::Suspended(it)) if it.until == at(110)));
        assert_eq!(value(None, 110), None);
        assert_eq!(value(Some("1"), 999).as_deref(), Some("1"));
    }

    #[test]
    fn a_signal_without_data_is_not_a_timeout_and_bad_data_names_its_row() {
        for data in ["", " null\r\n"] {
            assert_eq!(value(Some(data), 100).as_deref(), Some("{}"));
        }
        let error = decide(Some("{ok}"), 100).unwrap_err().to_string();
        assert!(error.starts_with("step `bank`: ") && error.contains("row 7"), "{error}");
    }
}

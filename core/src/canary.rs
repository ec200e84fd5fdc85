//! What becomes of a canary's runs when it has no worker.

use std::time::Duration;

use jiff::Timestamp;

use crate::time;

/// Runs queued by the returned time have gone `wait` without a worker, and go to the stable ones.
/// `alive_until` is that of the canary's last worker, if it ever had one.
pub fn fallback_until(
    alive_until: Option<Timestamp>,
    wait: Duration,
    now: Timestamp,
) -> Option<Timestamp> {
    let until = time::before(now, wait);
    alive_until.is_none_or(|alive| alive <= until).then_some(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_that_is_restarting_keeps_its_runs() {
        let (at, wait) =
            (|second| Timestamp::from_second(second).unwrap(), Duration::from_secs(60));
        assert_eq!(fallback_until(None, wait, at(100)), Some(at(40)));
        assert_eq!(fallback_until(Some(at(40)), wait, at(100)), Some(at(40)));
        assert_eq!(fallback_until(Some(at(41)), wait, at(100)), None);
        assert_eq!(fallback_until(Some(at(110)), Duration::ZERO, at(100)), None);
    }
}

//! Tracks readings of the database's clock, to detect when it jumps.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use taskbell_core::rules::clock_jumps::{ClockHistory, ClockReading};

#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    history: ClockHistory,
    last_jump: Option<SignedDuration>,
}

impl Clock {
    /// Records `time`, the result of a query that was sent at `sent` and has just returned.
    pub fn note(&self, time: Timestamp, sent: Instant) -> ClockReading {
        let reading = ClockReading { time, sent, received: Instant::now() };
        let mut state = self.0.lock().unwrap();
        state.last_jump = state.history.note(reading).or(state.last_jump);
        reading
    }

    /// The last jump of the clock since the previous call.
    #[cfg(feature = "admin")]
    pub fn take_jump(&self) -> Option<SignedDuration> {
        self.0.lock().unwrap().last_jump.take()
    }

    pub fn note_outage(&self) {
        self.0.lock().unwrap().history.note_outage();
    }

    /// See [`ClockHistory::alive_until`].
    pub fn alive_until(
        &self,
        heartbeat_at: Timestamp,
        until: Timestamp,
        now: ClockReading,
    ) -> Timestamp {
        self.0.lock().unwrap().history.alive_until(heartbeat_at, until, now)
    }
}

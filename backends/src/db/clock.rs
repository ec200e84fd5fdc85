//! What a store has seen of the database's clock.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use taskbell_core::rules::clock_jumps::{ClockHistory, ClockReading};

#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    history: ClockHistory,
    last_step: Option<SignedDuration>,
}

impl Clock {
    /// `time` is from a query that was `sent` then, and has just been answered.
    pub fn note(&self, time: Timestamp, sent: Instant) -> ClockReading {
        let reading = ClockReading { time, sent, received: Instant::now() };
        let mut state = self.0.lock().unwrap();
        state.last_step = state.history.note(reading).or(state.last_step);
        reading
    }

    /// The last jump of the clock since the previous call.
    pub fn take_jump(&self) -> Option<SignedDuration> {
        self.0.lock().unwrap().last_step.take()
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

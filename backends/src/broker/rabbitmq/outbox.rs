//! What waits to be published. It is bounded, and kept by queue so that none holds up another.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};
use tracing::warn;

use super::message::Letter;
use crate::broker::WakeUp;

const CAPACITY: usize = 200_000;
/// By now the workers have found the run, and the servers the task, in the database.
const STALE_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct SharedOutbox {
    outbox: Mutex<Outbox>,
    pub changed: Notify,
}

impl SharedOutbox {
    pub fn lock(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Outbox {
    letters: HashMap<String, VecDeque<(Instant, Letter)>>,
    count: usize,
    overflowed: bool,
    /// By app: when it was nudged, and how long after that something is due.
    wake_ups: HashMap<String, (Instant, Duration)>,
    flushes: Vec<oneshot::Sender<()>>,
}

impl Outbox {
    pub fn add_letters(&mut self, letters: Vec<(String, Letter)>, now: Instant) {
        if self.count + letters.len() > CAPACITY {
            self.drop_stale(now);
        }
        let room = CAPACITY - self.count;
        if letters.len() > room && !std::mem::replace(&mut self.overflowed, true) {
            warn!(
                "{CAPACITY} messages wait for the broker; further ones are dropped, and workers \
                 find their runs in the database"
            );
        }
        for (queue, letter) in letters.into_iter().take(room) {
            self.letters.entry(queue).or_default().push_back((now, letter));
            self.count += 1;
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.letters.keys().map(String::as_str)
    }

    /// About `most` letters, in equal shares from the queues that are `ready`.
    pub fn take_letters(
        &mut self,
        most: usize,
        ready: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Vec<(String, Vec<Letter>)> {
        self.drop_stale(now);
        self.overflowed &= self.count > 0;
        let ready: Vec<_> = self.letters.iter_mut().filter(|(queue, _)| ready(queue)).collect();
        let share = most.div_ceil(ready.len().max(1));
        let mut batch = Vec::new();
        for (queue, waiting) in ready {
            let taken = waiting.drain(..share.min(waiting.len()));
            self.count -= taken.len();
            batch.push((queue.clone(), taken.map(|(_, letter)| letter).collect()));
        }
        self.letters.retain(|_, waiting| !waiting.is_empty());
        batch
    }

    fn drop_stale(&mut self, now: Instant) {
        self.letters.retain(|_, waiting| {
            let stale = waiting.partition_point(|(added, _)| now - *added > STALE_AFTER);
            self.count -= waiting.drain(..stale).len();
            !waiting.is_empty()
        });
    }

    pub fn add_wake_up(&mut self, wake_up: WakeUp, now: Instant) {
        let earlier = self.wake_ups.get(&wake_up.app).and_then(|waiting| time_left(*waiting, now));
        let due_in = earlier.map_or(wake_up.due_in, |earlier| earlier.min(wake_up.due_in));
        self.wake_ups.insert(wake_up.app, (now, due_in));
    }

    pub fn take_wake_ups(&mut self, now: Instant) -> Vec<WakeUp> {
        let fresh = |(app, waiting)| Some(WakeUp { app, due_in: time_left(waiting, now)? });
        self.wake_ups.drain().filter_map(fresh).collect()
    }

    /// Ends when everything is sent, or when the publisher fails.
    pub fn add_flush(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.flushes.push(sender);
        receiver
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.wake_ups.is_empty()
    }

    pub fn has_flushes(&self) -> bool {
        !self.flushes.is_empty()
    }

    pub fn end_flushes(&mut self) {
        self.flushes.clear();
    }
}

fn time_left((nudged, due_in): (Instant, Duration), now: Instant) -> Option<Duration> {
    let waited = now - nudged;
    (waited <= STALE_AFTER).then(|| due_in.saturating_sub(waited))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use taskbell_core::run::RunKey;
    use taskbell_core::run::route::Route;

    use super::*;
    use crate::broker::RunMessage;

    const SECOND: Duration = Duration::from_secs(1);

    fn letters(queue: &str, count: usize) -> Vec<(String, Letter)> {
        let notice = RunMessage {
            run: RunKey { task_id: "t".into(), shard: 0 },
            route: Route::new(queue, None),
            priority: 2,
            queued_at: Timestamp::UNIX_EPOCH,
        };
        (0..count).map(|_| (queue.to_owned(), Letter::of(std::slice::from_ref(&notice)))).collect()
    }

    fn take(outbox: &mut Outbox, most: usize, now: Instant) -> Vec<String> {
        let batch = outbox.take_letters(most, |queue| queue != "undeclared", now);
        let mut counts: Vec<_> =
            batch.iter().map(|(queue, letters)| format!("{queue} {}", letters.len())).collect();
        counts.sort();
        counts
    }

    #[test]
    fn no_queue_holds_up_another() {
        let (mut outbox, now) = (Outbox::default(), Instant::now());
        for (queue, count) in [("undeclared", 5), ("busy", 100), ("quiet", 1)] {
            outbox.add_letters(letters(queue, count), now);
        }
        assert_eq!(take(&mut outbox, 10, now), ["busy 5", "quiet 1"]);
        assert_eq!(take(&mut outbox, 1000, now), ["busy 95"]);
        assert_eq!(outbox.queues().collect::<Vec<_>>(), ["undeclared"]);
    }

    #[test]
    fn a_full_outbox_has_room_only_once_its_letters_are_stale() {
        let (mut outbox, now) = (Outbox::default(), Instant::now());
        outbox.add_letters(letters("old", CAPACITY - 1), now);
        outbox.add_letters(letters("full", 3), now + 2 * SECOND);
        let later = now + STALE_AFTER + SECOND;
        outbox.add_letters(letters("new", 3), later);
        assert_eq!(take(&mut outbox, 1000, later), ["full 1", "new 3"]);
        assert!(outbox.is_empty());
    }

    #[test]
    fn an_apps_wake_ups_become_the_soonest_less_its_wait() {
        let (mut outbox, now) = (Outbox::default(), Instant::now());
        let wake_up = |app: &str, seconds| WakeUp { app: app.into(), due_in: seconds * SECOND };
        outbox.add_wake_up(wake_up("stale", 0), now);
        let now = now + STALE_AFTER;
        for seconds in [9, 5, 7] {
            outbox.add_wake_up(wake_up("shop", seconds), now);
        }
        outbox.add_wake_up(wake_up("shop", 4), now + 2 * SECOND);
        assert_eq!(outbox.take_wake_ups(now + 3 * SECOND), [wake_up("shop", 2)]);
    }
}

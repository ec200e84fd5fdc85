//! A bounded buffer of the messages that wait to be published. They are kept by queue, so that one
//! queue cannot delay another.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};
use tracing::warn;

use super::message::OutgoingMessage;
use crate::broker::WakeUp;

const CAPACITY: usize = 200_000;
/// Older messages are dropped. By then, workers and servers have found the work by polling.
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
    messages: HashMap<String, VecDeque<(Instant, OutgoingMessage)>>,
    count: usize,
    overflowed: bool,
    /// By app: when the wake-up was added, and how long after that something is due.
    wake_ups: HashMap<String, (Instant, Duration)>,
    flushes: Vec<oneshot::Sender<()>>,
}

impl Outbox {
    pub fn add_messages(&mut self, messages: Vec<(String, OutgoingMessage)>, now: Instant) {
        if self.count + messages.len() > CAPACITY {
            self.drop_stale(now);
        }
        let room = CAPACITY - self.count;
        if messages.len() > room && !std::mem::replace(&mut self.overflowed, true) {
            warn!(
                "{CAPACITY} messages wait for the broker; further ones are dropped, and workers \
                 find their runs in the database"
            );
        }
        for (queue, message) in messages.into_iter().take(room) {
            self.messages.entry(queue).or_default().push_back((now, message));
            self.count += 1;
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.messages.keys().map(String::as_str)
    }

    /// Takes about `max` messages, in equal shares from the queues that are `ready`.
    pub fn take_messages(
        &mut self,
        max: usize,
        ready: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Vec<(String, Vec<OutgoingMessage>)> {
        self.drop_stale(now);
        self.overflowed &= self.count > 0;
        let ready: Vec<_> = self.messages.iter_mut().filter(|(queue, _)| ready(queue)).collect();
        let share = max.div_ceil(ready.len().max(1));
        let mut batch = Vec::new();
        for (queue, waiting) in ready {
            let taken = waiting.drain(..share.min(waiting.len()));
            self.count -= taken.len();
            batch.push((queue.clone(), taken.map(|(_, message)| message).collect()));
        }
        self.messages.retain(|_, waiting| !waiting.is_empty());
        batch
    }

    fn drop_stale(&mut self, now: Instant) {
        self.messages.retain(|_, waiting| {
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

    /// Returns a receiver that resolves when everything is sent, or when the publisher fails.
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

fn time_left((added, due_in): (Instant, Duration), now: Instant) -> Option<Duration> {
    let waited = now - added;
    (waited <= STALE_AFTER).then(|| due_in.saturating_sub(waited))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use taskbell_core::route::Route;
    use taskbell_core::run::RunKey;

    use super::*;
    use crate::broker::RunMessage;

    const SECOND: Duration = Duration::from_secs(1);

    fn messages(queue: &str, count: usize) -> Vec<(String, OutgoingMessage)> {
        let run = RunMessage {
            run: RunKey { task_id: "t".into(), shard: 0 },
            route: Route::new(queue, None),
            priority: 2,
            queued_at: Timestamp::UNIX_EPOCH,
        };
        (0..count)
            .map(|_| (queue.to_owned(), OutgoingMessage::of(std::slice::from_ref(&run))))
            .collect()
    }

    fn take(outbox: &mut Outbox, max: usize, now: Instant) -> Vec<String> {
        let batch = outbox.take_messages(max, |queue| queue != "undeclared", now);
        let mut counts: Vec<_> =
            batch.iter().map(|(queue, messages)| format!("{queue} {}", messages.len())).collect();
        counts.sort();
        counts
    }

    #[test]
    fn no_queue_holds_up_another() {
        let mut outbox = Outbox::default();
        let now = Instant::now();
        for (queue, count) in [("undeclared", 5), ("busy", 100), ("quiet", 1)] {
            outbox.add_messages(messages(queue, count), now);
        }
        assert_eq!(take(&mut outbox, 10, now), ["busy 5", "quiet 1"]);
        assert_eq!(take(&mut outbox, 1000, now), ["busy 95"]);
        assert_eq!(outbox.queues().collect::<Vec<_>>(), ["undeclared"]);
    }

    #[test]
    fn a_full_outbox_has_room_only_once_its_messages_are_stale() {
        let mut outbox = Outbox::default();
        let now = Instant::now();
        outbox.add_messages(messages("old", CAPACITY - 1), now);
        outbox.add_messages(messages("full", 3), now + 2 * SECOND);
        let later = now + STALE_AFTER + SECOND;
        outbox.add_messages(messages("new", 3), later);
        assert_eq!(take(&mut outbox, 1000, later), ["full 1", "new 3"]);
        assert!(outbox.is_empty());
    }

    #[test]
    fn wake_ups_merge_into_the_earliest_minus_the_time_waited() {
        let mut outbox = Outbox::default();
        let now = Instant::now();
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

//! Queueing rounds and retries as they fall due.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::backoff::{Backoff, should_log};
use taskbell_backends::store::{DueGroup, DueWork, QueueRoom, Store, StoreError};
use taskbell_core::run::route::Route;
use taskbell_core::time;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::app::App;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_STUCK_PAUSE: Duration = Duration::from_millis(500);
const BLOCKED_AFTER: Duration = Duration::from_secs(5);
/// How often lines whose first task stays due are searched for rows that have replaced others.
const REPLACED_INTERVAL: Duration = Duration::from_secs(1);
const REPLACED_LINES: usize = 16;

/// A line's route, priority and first due time.
type LineHead = (Route, u8, Option<Timestamp>);

enum Found {
    Work,
    /// Due tasks whose queue is full, whose rows are locked, or that are on hold.
    Stuck,
    Nothing,
}

pub(super) struct Opener<'a> {
    app: &'a App,
    store: &'a Store,
    /// Lines that could not be opened, and since when.
    blocked: HashMap<LineHead, Instant>,
    /// The lines that were due at the last search for replaced rows, and when that was.
    searched: (HashSet<LineHead>, Instant),
    /// The lines that fall due before the next poll, and when. Having their room worked out ahead,
    /// they open without a look first.
    upcoming: Option<(Instant, Vec<(DueGroup, usize)>)>,
    room: QueueRoom,
}

impl<'a> Opener<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        Self {
            app,
            store,
            blocked: HashMap::new(),
            searched: (HashSet::new(), Instant::now()),
            upcoming: None,
            room: QueueRoom::default(),
        }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::new(&self.app.name, "open due rounds");
        let mut writes = self.store.writes();
        let poll = self.app.server.poll_interval;
        let is_nudged = self.app.broker.is_some() || writes.are_reported();
        let mut idle_pause = FIRST_PAUSE;
        loop {
            self.app.alarm.clear();
            let found = self.look().await;
            self.app.note_health(&found);
            let pause = match backoff.check(found) {
                Ok(Found::Work) => {
                    idle_pause = FIRST_PAUSE;
                    continue;
                }
                Ok(Found::Stuck) => idle_pause.min(MAX_STUCK_PAUSE),
                Ok(Found::Nothing) if is_nudged => poll,
                // What was just opened may end soon, and leave something else due.
                Ok(Found::Nothing) => idle_pause,
                Err(pause) => {
                    sleep(pause).await;
                    continue;
                }
            };
            idle_pause = (idle_pause * 2).min(poll);
            tokio::select! {
                () = sleep(pause.min(poll)) => {}
                () = self.app.alarm.rung() => {}
                () = writes.next() => {}
            }
        }
    }

    /// Does what is due, and sets the alarm for what is due next.
    async fn look(&mut self) -> Result<Found, StoreError> {
        let app = self.app;
        if let Some((_, lines)) = self.upcoming.take().filter(|(at, _)| *at <= Instant::now()) {
            app.activity.note();
            self.open(&lines).await?;
        }
        // From the asking, so that the time which the answer takes makes nothing late.
        let asked = Instant::now();
        let due_work = self.store.runs().due_work().await?;
        let ring_at = |time| app.alarm.ring_after(asked, time::between(due_work.now, time));
        let (retry_due, retry_later) = match due_work.next_retry {
            Some(time) if time <= due_work.now => (true, None),
            later => (false, later),
        };
        retry_later.into_iter().chain(due_work.next_round()).for_each(ring_at);
        if due_work.has_runs {
            app.activity.note();
        }
        let has_extras = due_work.has_requests || due_work.has_triggers;
        if !retry_due && !due_work.has_deferred && due_work.due.is_empty() && !has_extras {
            let wait = due_work.next_round().map(|time| time::between(due_work.now, time));
            if let Some(wait) = wait.filter(|wait| *wait <= app.server.poll_interval) {
                let lines = self.with_room(&due_work.upcoming).await?;
                self.upcoming = Some((asked + wait, lines));
            }
            return Ok(Found::Nothing);
        }

        self.app.activity.note();
        // Before the retries take it, so that neither they nor new rounds keep the others out.
        let lines = self.with_room(&due_work.due).await?;
        // A step that fails does not keep the others from their turn.
        let woken = self.wake_retries(&due_work, retry_due).await;
        if due_work.has_requests {
            // A new child is linked before a backfill of its parent can end a round. An error here
            // comes again below.
            let untimed = lines.iter().filter(|(line, _)| !line.timed).cloned();
            _ = self.open(&untimed.collect::<Vec<_>>()).await;
        }
        // First, or a task that is behind its schedule would never be free for them.
        let extras =
            self.store.runs().open_extras(&due_work, |applied| _ = app.announce(applied)).await;
        let (rows, held) = self.open(&lines).await?;
        self.clear_replaced(&lines).await?;
        if (woken? | extras?) || rows > 0 {
            return Ok(Found::Work);
        }
        if lines.len() > held {
            // A locked row at the head of a line hides the times of those behind it.
            let stuck = lines.iter().map(|(line, _)| line);
            self.store
                .runs()
                .next_round_in(stuck, due_work.now)
                .await?
                .into_iter()
                .for_each(ring_at);
            self.warn_of_blocked(&lines).await?;
        }
        Ok(Found::Stuck)
    }

    /// Says whether it queued any.
    async fn wake_retries(&mut self, due_work: &DueWork, is_due: bool) -> Result<bool, StoreError> {
        let mut worked = false;
        if due_work.has_deferred {
            let mut queues = self.store.queues().deferred_queues(&mut self.room).await?;
            while !queues.is_empty() {
                worked |= self.app.announce(self.store.queues().wake_deferred(&mut queues).await?);
            }
        }
        if is_due {
            worked |= self.app.announce(self.store.queues().wake_due(&mut self.room).await?);
        }
        Ok(worked)
    }

    /// Gives each line a turn. Says how many rows that changed, and how many lines are on hold.
    async fn open(&self, mut lines: &[(DueGroup, usize)]) -> Result<(usize, usize), StoreError> {
        let (mut rows, mut held) = (0, 0);
        while !lines.is_empty() {
            let opened = self.store.runs().open_rounds(lines).await?;
            lines = &lines[opened.lines..];
            rows += opened.rows;
            held += opened.held;
            self.app.announce(opened.applied);
        }
        Ok((rows, held))
    }

    /// A task is not opened while the row that it replaced has runs. Among many runs, the look for
    /// edits would take long to come to those.
    async fn clear_replaced(&mut self, lines: &[(DueGroup, usize)]) -> Result<(), StoreError> {
        if self.searched.1.elapsed() < REPLACED_INTERVAL {
            return Ok(());
        }
        let lines = || lines.iter().map(|(line, _)| line);
        let heads = (lines().map(head_of).collect(), Instant::now());
        let (earlier, _) = std::mem::replace(&mut self.searched, heads);
        let lasting = lines().filter(|line| earlier.contains(&head_of(line))).take(REPLACED_LINES);
        let lasting: Vec<_> = lasting.cloned().collect();
        if lasting.is_empty() {
            return Ok(());
        }
        self.app.review(self.store, &self.store.runs().replacing_tasks(&lasting).await?).await
    }

    /// Another server's batch locks rows too, so only a line whose head stays put is blocked.
    async fn warn_of_blocked(&mut self, lines: &[(DueGroup, usize)]) -> Result<(), StoreError> {
        let controls = self.store.controls().load().await?;
        let mut seen = std::mem::take(&mut self.blocked);
        for (line, _) in lines.iter().filter(|(line, _)| !controls.holds(&line.route.task_type)) {
            let (app, route) = (self.app.name.as_str(), &line.route);
            let head = head_of(line);
            let since = seen.remove(&head).unwrap_or_else(Instant::now);
            self.blocked.insert(head, since);
            if since.elapsed() > BLOCKED_AFTER && should_log(&[app, "blocked", &route.key()]) {
                warn!(
                    app,
                    "a due task of {route} cannot be opened: its row is locked, a trigger or \
                     constraint refuses its update, or it has replaced one whose handler is still running"
                );
            }
        }
        Ok(())
    }

    /// The lines that are worth a turn, each with the room in its queue.
    async fn with_room(&mut self, due: &[DueGroup]) -> Result<Vec<(DueGroup, usize)>, StoreError> {
        // Capped, such a backlog would wait out the fallback anew for each thousand runs.
        self.room.uncapped.clone_from(&self.app.falling_back.lock().unwrap());
        if due.is_empty() {
            return Ok(Vec::new());
        }
        let queue = |line: &DueGroup| (line.route.clone(), line.priority);
        let room =
            self.store.queues().room_in(due.iter().map(queue).collect(), &mut self.room).await?;
        let lines = due.iter().map(|line| (line.clone(), room[&queue(line)]));
        Ok(lines.filter(|(line, room)| *room > 0 || !line.timed).collect())
    }
}

fn head_of(line: &DueGroup) -> LineHead {
    (line.route.clone(), line.priority, line.since)
}

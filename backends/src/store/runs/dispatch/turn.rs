//! One turn of one queue: fills its room with the next waiters that the limits allow.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use taskbell_core::control::limit::Limit;
use taskbell_core::limits::QUEUE_CAP;
use taskbell_core::name::Name;
use taskbell_core::rules::limits::LimitUsage;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::turns::{Choice, Source};
use taskbell_core::run::{RunKey, RunState};
use taskbell_core::time::Moment;

use super::queued::{count_queued, shorten};
use super::sources::{self, Sources};
use super::{Dispatched, QueueState, discover};
use crate::db::Db;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::runs::committed::Committed;
use crate::store::runs::due::DueGroup;
use crate::store::runs::open::batch::{OpenBatch, Opening};
use crate::store::runs::open::may_open;
use crate::store::tables::{limit_usage, snapshot, task_rate, task_run};

/// The most runs that one transaction queues or opens.
const BATCH_ROWS: usize = 500;
/// The wait while there is room, and more waiters may be found.
const RETRY_DELAY: Duration = Duration::from_millis(2);

/// What the turns of one pass share.
#[derive(Default)]
pub(super) struct Pass {
    pub dispatched: Dispatched,
    /// The types whose limits had too little room for a higher priority.
    full_types: HashSet<Name>,
}

impl Pass {
    fn again_in(&mut self, delay: Duration) {
        self.dispatched.again_in = Some(self.dispatched.again_in.map_or(delay, |it| it.min(delay)));
    }

    fn open(&mut self, due: &DueGroup, room: usize) {
        let mut due = due.clone();
        due.takes_turns = true;
        self.dispatched.to_open.push((due, room));
    }
}

impl RunStore {
    pub(super) async fn take_turn(
        &self,
        db: &mut Db<'_>,
        sources: &Sources<'_>,
        state: &mut QueueState,
        now: Timestamp,
        pass: &mut Pass,
    ) -> Result<Committed> {
        let at = Moment { now, column_zone: db.column_zone };
        let mut committed = self.open_others(db, sources, state, at, pass).await?;
        let (queued, old) = count_queued(db, sources.queue, now).await?;
        let room = state.length.room(queued, old).min(BATCH_ROWS);
        let has_waiters = sources.has_limited || sources.plain.is_some();
        if has_waiters || queued > 0 || !sources.others.is_empty() {
            state.last_busy = Instant::now();
            pass.again_in(state.delay());
        }
        if state.length.is_too_long(queued, old) {
            committed.extend(shorten(db, sources.queue).await?);
        }
        if !has_waiters {
            state.turns = Default::default();
            (state.length.was_filled, state.was_full) = (false, false);
        } else if room > 0 {
            committed.extend(self.fill(db, sources, state, room, pass).await?);
        }
        Ok(committed)
    }

    /// Gives tasks their times, and opens those with a calendar.
    async fn open_others(
        &self,
        db: &mut Db<'_>,
        sources: &Sources<'_>,
        state: &mut QueueState,
        at: Moment,
        pass: &mut Pass,
    ) -> Result<Committed> {
        let mut committed = Committed::default();
        for due in &sources.others {
            if due.timed {
                pass.open(due, BATCH_ROWS);
                continue;
            }
            // With no room they only get their times, and then wait for their turns in `Task`.
            pass.open(due, 0);
            let ids = state.discovery.next_untimed(db, due, at, BATCH_ROWS).await?;
            if !ids.is_empty() {
                let mut snapshot = snapshot::begin_for_opening(db).await?;
                let batch =
                    OpenBatch::of_tasks(db, &ids, &mut snapshot, Opening::TimesOnly).await?;
                committed.extend(self.commit_opened(db, batch, snapshot.at).await?.committed);
            }
        }
        Ok(committed)
    }

    /// Queues up to `room` waiters.
    async fn fill(
        &self,
        db: &mut Db<'_>,
        sources: &Sources<'_>,
        state: &mut QueueState,
        room: usize,
        pass: &mut Pass,
    ) -> Result<Committed> {
        let task_type = &sources.queue.0.task_type;
        let Snapshot { at, controls, .. } = snapshot::read(db).await?;
        if controls.holds(task_type) {
            return Ok(Committed::default());
        }
        let limit = controls.limit(task_type).unwrap_or_default();
        if state.limit != limit || at.now < state.last_turn {
            state.turns.clear_waits();
        }
        (state.limit, state.last_turn) = (limit, at.now);
        state.discovery.find_groups(db, sources, at, &mut state.turns, state.was_full).await?;
        let choice = match pass.full_types.contains(task_type) {
            true => Choice { is_type_full: true, hit_limit: true, ..Choice::default() },
            false => self.choose(db, sources, state, room, at).await?,
        };
        let (committed, queued) = self.queue(db, sources, &choice, pass).await?;

        let has_missed = queued < choice.waiters.len();
        let is_worth_retrying = has_missed && (queued > 0 || !state.has_missed);
        let has_room_left =
            (queued > 0 && queued < room && !choice.hit_limit) || choice.has_unseen_groups;
        if is_worth_retrying || queued == BATCH_ROWS || (has_room_left && !choice.is_type_full) {
            pass.again_in(RETRY_DELAY);
        }
        state.note_turn(&choice, queued, room);
        if choice.is_type_full {
            pass.full_types.insert(task_type.clone());
        }
        // Open the first tasks that wait for a limit, so that their fire times do not misfire.
        if let Some(due) = sources.plain.filter(|_| choice.hit_limit) {
            let room = QUEUE_CAP - sources::count_limited(db, sources.queue, QUEUE_CAP).await?;
            if room >= QUEUE_CAP / 4 {
                pass.open(due, room);
                state.discovery.expire();
            }
        }
        Ok(committed)
    }

    /// It only reads, and outside a transaction, because on SQLite that would block every writer.
    async fn choose(
        &self,
        db: &mut Db<'_>,
        sources: &Sources<'_>,
        state: &mut QueueState,
        room: usize,
        at: Moment,
    ) -> Result<Choice> {
        let (task_type, limit, now) = (&sources.queue.0.task_type, &state.limit, at.now);
        let mut usage = LimitUsage::default();
        let mut queued = Vec::new();
        if !limit.is_empty() {
            // In this order, a run that is claimed meanwhile counts twice rather than not at all.
            queued = limit_usage::about_to_start(db, task_type, limit, now).await?;
            usage = limit_usage::running(db, task_type, limit).await?;
        }
        let candidates = state.turns.candidates(room, now, limit, &usage, &queued);
        let groups = candidates.groups.iter().chain(queued.iter().map(|(group, _)| group));
        task_rate::load(db, task_type, limit, groups.map(String::as_str).collect(), &mut usage)
            .await?;
        if usage.was_clock_set_back(now) {
            task_rate::rewind(db, task_type, now).await?;
            return Ok(Choice::default());
        }
        usage.add_queued(limit, &queued, now);
        let each = room.div_ceil(candidates.groups.len().max(1));
        let may_open = state.has_missed.then(|| may_open(db, &self.writer.quarantine));
        let wanted = (candidates.groups.as_slice(), each);
        discover::refill(db, sources, at, &mut state.turns, wanted, may_open.as_deref()).await?;
        Ok(state.turns.choose(candidates, room, now, limit, usage))
    }

    /// Queues the chosen runs and opens the chosen tasks. Also returns how many of them it found.
    async fn queue(
        &self,
        db: &mut Db<'_>,
        sources: &Sources<'_>,
        choice: &Choice,
        pass: &mut Pass,
    ) -> Result<(Committed, usize)> {
        let (task_type, waiters) = (&sources.queue.0.task_type, &choice.waiters);
        if waiters.is_empty() {
            return Ok((Committed::default(), 0));
        }
        let mut snapshot = snapshot::begin_for_opening(db).await?;
        // If two servers each queued a run for the same room, the later one could be claimed first.
        if choice.hit_runs_limit
            && !is_room_still_free(db, task_type, choice, snapshot.at.now).await?
        {
            return db.commit().await.map(|()| (Committed::default(), 0));
        }
        let of = |source| waiters.iter().filter(move |waiter| waiter.source == source);
        let ids = Vec::from_iter(of(Source::Tasks).map(|waiter| waiter.task_id.clone()));
        let keys = Vec::from_iter(
            of(Source::Runs).map(|it| RunKey { task_id: it.task_id.clone(), shard: it.shard }),
        );
        let mut batch = OpenBatch::of_tasks(db, &ids, &mut snapshot, Opening::InTurn(sources.plain)).await?;
        let runs = task_run::lock_in_state(db, keys.iter().collect(), RunState::Limited).await?;
        let woken = runs.len();
        let queued = runs.into_values().map(|run| run.moved(RunState::Queued, snapshot.at.now));
        batch.changes.changed_runs.extend(queued);
        let mut opened = self.commit_opened(db, batch, snapshot.at).await?;
        pass.dispatched.found.extend(opened.found);
        let turns: HashMap<_, _> = waiters
            .iter()
            .enumerate()
            .map(|(turn, it)| ((it.task_id.as_str(), it.shard), turn))
            .collect();
        opened
            .committed
            .messages
            .sort_by_cached_key(|it| turns.get(&(it.run.task_id.as_str(), it.run.shard)).copied());
        Ok((opened.committed, woken + opened.rows))
    }
}

/// Locks the type's limit, and checks that no other server has queued runs since `choice` was made.
async fn is_room_still_free(
    db: &mut Db<'_>,
    task_type: &Name,
    choice: &Choice,
    now: Timestamp,
) -> Result<bool> {
    if !limit_usage::lock(db, task_type).await? {
        return Ok(false);
    }
    let queued = limit_usage::about_to_start(db, task_type, &Limit::default(), now).await?;
    Ok(queued.iter().map(|(_, runs)| runs).sum::<usize>() <= choice.queued_before)
}

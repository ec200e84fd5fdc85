//! Opening the rounds of tasks that run after others have succeeded.

use jiff::Timestamp;

use super::periods::{self, Changed};
use super::round::Opening;
use super::snapshot::Snapshot;
use super::{Changes, Recording, RoundEnd};
use crate::chain::{Chain, News, Owed, Pending, Record, RoundOutcome};
use crate::run::Origin;
use crate::run::history::{Entry, Outcome};
use crate::task::{Plan, TaskRow, Work, status};
use crate::time::Moment;
use crate::words;

/// The `nextTriggerTime` of a task that waits for its parents.
const NEVER: &str = "9999-12-31 00:00:00.000";

words! {
    /// How a parent with no planned times has fared since its child was last triggered.
    pub enum LinkState {
        Unmet = "unmet",
        Met = "met",
        Failed = "failed",
    }
}

words! {
    /// How a round of such a parent ended. The words are columns of `TaskLink`.
    pub enum LinkEvent {
        Succeeded = "succeeded",
        Failed = "failed",
        /// A round that an operator asked for has succeeded.
        Mended = "mended",
    }
}

/// A task's tie to one of the tasks in its `after`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub parent: String,
    pub state: LinkState,
    /// What has happened since `state` was worked out.
    pub events: Vec<LinkEvent>,
    /// The same for a parent with planned times, round by round.
    pub news: Vec<News>,
    /// The parent has run and will not run again by itself, so its success stands.
    pub parent_is_done: bool,
}

/// Takes the task off the clock. Its links will trigger it.
pub fn await_parents(task: &TaskRow, changes: &mut Changes) {
    let progress = changes.progress(task);
    progress.wait();
    progress.next_trigger_time = Some(NEVER.into());
    // So that a server notices an edit of its `after` within a poll.
    progress.plan =
        Plan { slots: Some(String::new()), time: Some(NEVER.into()), ..Plan::default() };
    progress.seen = task.schedule_key.clone();
}

pub(super) fn awaits_parents(task: &TaskRow) -> bool {
    task.progress.next_trigger_time.as_deref() == Some(NEVER)
}

/// Whether the task no longer runs after others, or ignores them until a later time.
pub fn ignores_parents(task: &TaskRow, at: Moment) -> bool {
    let (Ok(options), Ok(timing)) = (task.options(), task.timing(at.column_zone)) else {
        return false;
    };
    let is_waiting = awaits_parents(task);
    let is_postponed = !is_waiting && timing.next > Some(at.now);
    let was_ended_manually = is_waiting && task.progress.has_ended();
    options.after.is_none() || timing.first > Some(at.now) || is_postponed || was_ended_manually
}

/// With no time, it is linked afresh or runs by its own schedule.
pub fn stop_awaiting_parents(task: &TaskRow, changes: &mut Changes) {
    if awaits_parents(task) {
        changes.progress(task).next_trigger_time = None;
    }
}

/// A task whose links have something new, or that has a round to open.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    pub task: &'a TaskRow,
    pub links: &'a [Link],
    /// Its first periods that are stored as ready.
    pub ready: &'a [Record],
    pub chain: &'a Chain,
    /// Runs are stored under its id, if only those of a row that it replaced.
    pub has_runs: bool,
}

/// What to write beside the changes. The links' news are dealt with in any case.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Triggered {
    /// The links' states, if their events are dealt with.
    pub states: Option<Vec<LinkState>>,
    pub records: Vec<Record>,
    /// A round was opened, after these rounds of its scheduled parents.
    pub opened: Option<Vec<Owed>>,
    /// Look again as soon as the task can open a round.
    pub has_more: bool,
}

pub fn trigger(
    child: &Child,
    round_id: &str,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Triggered {
    let Child { task, links, chain, .. } = *child;
    let mut changed = periods::read_news(task, links, chain, snapshot.at.now, changes);
    let triggered = match startable(child, snapshot.at, changes) {
        None => Triggered { has_more: true, ..Triggered::default() },
        Some(work) => {
            let step = Step { child, work, round_id, snapshot };
            match chain.scheduled_parents(&task.id).is_empty() {
                true => step.open_after_all(changes),
                false => step.open_period(&mut changed, changes),
            }
        }
    };
    Triggered { records: changed.into_values().collect(), ..triggered }
}

fn startable(child: &Child, at: Moment, changes: &mut Changes) -> Option<Work> {
    let Child { task, links, has_runs, .. } = *child;
    if has_runs || task.progress.open.is_some() || !Origin::Parents.may_run(&task.progress) {
        return None;
    }
    let work = task.timing(at.column_zone).and_then(|_| task.work());
    let work = work.inspect_err(|fault| changes.invalidate(task, fault, at.now)).ok()?;
    let is_linked = work.options.after.iter().flatten().eq(links.iter().map(|it| &it.parent));
    let is_listening = task.progress.has_ended() || awaits_parents(task);
    if !is_linked || !is_listening {
        stop_awaiting_parents(task, changes);
        return None;
    }
    if awaits_parents(task) && task.progress.plan.slots.is_none() {
        await_parents(task, changes);
    }
    Some(work)
}

struct Step<'a> {
    child: &'a Child<'a>,
    work: Work,
    round_id: &'a str,
    snapshot: &'a Snapshot,
}

impl Step<'_> {
    fn open_period(&self, changed: &mut Changed, changes: &mut Changes) -> Triggered {
        let Child { task, links, chain, .. } = *self.child;
        let scheduled = chain.scheduled_parents(&task.id);
        let is_scheduled = |link: &Link| scheduled.contains(link.parent.as_str());
        let state = |link: &Link| match link.events.iter().any(|it| *it != LinkEvent::Failed) {
            _ if is_scheduled(link) => LinkState::Unmet,
            true => LinkState::Met,
            false => link.state,
        };
        let states: Vec<_> = links.iter().map(state).collect();
        let mut triggered = Triggered { states: Some(states.clone()), ..Triggered::default() };
        let is_met =
            |it: &Link| is_scheduled(it) || it.parent_is_done || state(it) == LinkState::Met;
        let mut ready = periods::ready(self.child.ready, changed);
        // A period of the past need not wait for the next round of a `@delay` parent.
        let may_backfill = links.iter().all(|it| is_met(it) || chain.has_recurred(&it.parent));
        let are_all_met = links.iter().all(is_met);
        ready.retain(|it| if it.is_backfill { may_backfill } else { are_all_met });
        triggered.has_more = !ready.is_empty();
        if !triggered.has_more || self.is_held() {
            return triggered;
        }
        let Some((record, owed)) =
            periods::next_to_open(task, &ready, chain, self.snapshot.at.now, changed)
        else {
            return triggered;
        };
        let origin = match record {
            Record { is_backfill: true, .. } => Origin::Backfill,
            _ if ready.len() == 1 && links.iter().all(|it| it.parent_is_done) => {
                Origin::LastParents
            }
            Record { outcome: Some(RoundOutcome::Skipped), .. } => Origin::MendedParents,
            _ => Origin::Parents,
        };
        let round = Some(task.progress.round as u32);
        changed
            .insert(record.scheduled_at, Record { round, pending: Some(Pending::Open), ..record });
        let opened = self.open(record.scheduled_at, origin, owed, changes);
        // One success of such a parent serves all the periods that have waited for it.
        let is_used_up =
            !record.is_backfill && ready.iter().filter(|it| !it.is_backfill).count() == 1;
        let states = if is_used_up { opened.states.clone() } else { Some(states) };
        Triggered { has_more: ready.len() > 1 || changed.len() > 1, states, ..opened }
    }

    /// With no scheduled parent, it runs each time that all its parents have succeeded.
    fn open_after_all(&self, changes: &mut Changes) -> Triggered {
        let (Child { task, links, .. }, now) = (*self.child, self.snapshot.at.now);
        let states = with_events(links);
        let has_failed = |(link, state): &(&Link, &LinkState)| {
            **state == LinkState::Failed && !link.parent_is_done
        };
        let failed = links.iter().zip(&states).find(has_failed).map(|(link, _)| link);
        let have_all_ended = have_all_ended(links, &states);
        if let Some(Link { parent, .. }) =
            failed.filter(|_| have_all_ended && has_regular_event(links))
        {
            let note = Some(skip_note(parent, true));
            changes.history.push(Entry { note, ..Entry::of_task(task, Outcome::Skipped, now) });
            changes.round_ends.push(RoundEnd {
                event: Some(LinkEvent::Failed),
                recording: Recording::Never,
                ..RoundEnd::skipped(task, now, Origin::Parents)
            });
        }
        if !have_all_ended || failed.is_some() {
            return Triggered { states: Some(states), ..Triggered::default() };
        }
        if self.is_held() {
            return Triggered { has_more: true, ..Triggered::default() };
        }
        let mends = |it: &Link| it.state == LinkState::Failed && it.events == [LinkEvent::Mended];
        let origin = match links {
            _ if links.iter().all(|link| link.parent_is_done) => Origin::LastParents,
            _ if links.iter().any(mends) => Origin::MendedParents,
            _ => Origin::Parents,
        };
        self.open(now, origin, Vec::new(), changes)
    }

    fn is_held(&self) -> bool {
        self.snapshot.controls.holds(&self.work.placement.route.task_type)
    }

    fn open(
        &self,
        scheduled_at: Timestamp,
        origin: Origin,
        owed: Vec<Owed>,
        changes: &mut Changes,
    ) -> Triggered {
        let Child { task, links, .. } = *self.child;
        if origin != Origin::Backfill {
            await_parents(task, changes);
            changes.progress(task).status = status::WAITING;
        }
        if origin == Origin::LastParents {
            changes.progress(task).set_time(Some(scheduled_at), self.snapshot.at.column_zone);
        }
        Opening { round_id: self.round_id.into(), scheduled_at, origin, shards: None }.begin(
            task,
            &self.work,
            self.snapshot,
            changes,
        );
        let states = Some(vec![LinkState::Unmet; links.len()]);
        Triggered { states, opened: Some(owed), ..Triggered::default() }
    }
}

pub(super) fn skip_note(parent: &str, has_failed: bool) -> String {
    let fate = if has_failed { "failed" } else { "was skipped" };
    format!("it runs after {parent:?}, whose round {fate}")
}

/// When every parent has had its turn and one has failed, the states are kept for a rerun to
/// complete. The next regular round of any parent begins a new turn.
fn with_events(links: &[Link]) -> Vec<LinkState> {
    let before: Vec<_> = links.iter().map(|link| link.state).collect();
    let is_new_turn = before.contains(&LinkState::Failed)
        && have_all_ended(links, &before)
        && has_regular_event(links);
    let state = |link: &Link| match if is_new_turn { LinkState::Unmet } else { link.state } {
        _ if link.events.iter().any(|event| *event != LinkEvent::Failed) => LinkState::Met,
        LinkState::Unmet if link.events.contains(&LinkEvent::Failed) => LinkState::Failed,
        state => state,
    };
    links.iter().map(state).collect()
}

fn has_regular_event(links: &[Link]) -> bool {
    links.iter().any(|link| link.events.iter().any(|event| *event != LinkEvent::Mended))
}

fn have_all_ended(links: &[Link], states: &[LinkState]) -> bool {
    let has_ended = |(link, state): (&Link, _)| link.parent_is_done || state != &LinkState::Unmet;
    links.iter().zip(states).all(has_ended) && states.iter().any(|it| *it != LinkState::Unmet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_one_shot_parent_that_ends_last_keeps_the_others_success() {
        let link = |state, events, parent_is_done| Link {
            parent: "p".into(),
            state,
            events,
            news: Vec::new(),
            parent_is_done,
        };
        let links = [
            link(LinkState::Met, vec![], false),
            link(LinkState::Unmet, vec![LinkEvent::Succeeded], true),
        ];
        assert_eq!(with_events(&links), [LinkState::Met; 2]);
    }
}

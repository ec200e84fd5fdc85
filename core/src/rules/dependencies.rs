//! Opening the rounds of tasks that run after others have succeeded.

use jiff::Timestamp;

use super::links::{
    Link, LinkState, await_parents, awaits_parents, skip_note, stop_awaiting_parents,
};
use super::periods::{self, Changed};
use super::round::Opening;
use super::snapshot::Snapshot;
use super::{Changes, LinkEvent, Recording, RoundEnd};
use crate::chain::{Chain, Pending, Record, RequiredRound, RoundOutcome};
use crate::run::Origin;
use crate::run::history::{Entry, Outcome};
use crate::task::{TaskRow, Work, status};
use crate::time::Moment;

/// A child whose links have new events, or that has a round to open.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    pub task: &'a TaskRow,
    pub links: &'a [Link],
    /// The earliest of its periods that are stored as ready.
    pub ready: &'a [Record],
    pub chain: &'a Chain,
    /// Whether any runs are stored under its id, including those of a task that it replaced.
    pub has_runs: bool,
}

/// What the store must write in addition to the [`Changes`]. The links' ended rounds are always
/// consumed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Triggered {
    /// The links' new states. `None` leaves their events for the next check.
    pub states: Option<Vec<LinkState>>,
    pub records: Vec<Record>,
    /// Set if a round was opened, to the rounds of its scheduled parents that it follows.
    pub opened: Option<Vec<RequiredRound>>,
    /// The task must be checked again as soon as it can open a round.
    pub has_more: bool,
}

/// Applies the parents' latest results to a child, and opens its next round if it is ready.
pub fn trigger(
    child: &Child,
    round_id: &str,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Triggered {
    let Child { task, links, chain, .. } = *child;
    let mut changed = periods::apply_ended_rounds(task, links, chain, snapshot.at.now, changes);
    let triggered = match work_if_ready(child, snapshot.at, changes) {
        None => Triggered { has_more: true, ..Triggered::default() },
        Some(work) => {
            let trigger = Trigger { child, work, round_id, snapshot };
            match chain.scheduled_parents(&task.id).is_empty() {
                true => trigger.open_after_all(changes),
                false => trigger.open_period(&mut changed, changes),
            }
        }
    };
    Triggered { records: changed.into_values().collect(), ..triggered }
}

/// Returns the child's work if it may open a round now. Marks it invalid, or has it linked again,
/// if its row calls for that.
fn work_if_ready(child: &Child, at: Moment, changes: &mut Changes) -> Option<Work> {
    let Child { task, links, has_runs, .. } = *child;
    if has_runs || task.progress.open.is_some() || !Origin::Parents.may_run(&task.progress) {
        return None;
    }
    let work = task.timing(at.column_zone).and_then(|_| task.work());
    let work = work.inspect_err(|fault| changes.invalidate(task, fault, at.now)).ok()?;
    let is_linked = work.options.after.iter().flatten().eq(links.iter().map(|link| &link.parent));
    let is_listening = task.progress.has_ended() || awaits_parents(task);
    if !is_linked || !is_listening {
        stop_awaiting_parents(task, changes);
        return None;
    }
    if awaits_parents(task) && task.progress.plan.fire_times_digest.is_none() {
        await_parents(task, changes);
    }
    Some(work)
}

/// A child that may open a round now.
struct Trigger<'a> {
    child: &'a Child<'a>,
    work: Work,
    round_id: &'a str,
    snapshot: &'a Snapshot,
}

impl Trigger<'_> {
    /// Opens the first period that is ready, for a child with a scheduled parent.
    fn open_period(&self, changed: &mut Changed, changes: &mut Changes) -> Triggered {
        let Child { task, links, chain, .. } = *self.child;
        let scheduled = chain.scheduled_parents(&task.id);
        let is_scheduled = |link: &Link| scheduled.contains(link.parent.as_str());
        let state = |link: &Link| match link.events.iter().any(|event| *event != LinkEvent::Failed)
        {
            _ if is_scheduled(link) => LinkState::Unmet,
            true => LinkState::Met,
            false => link.state,
        };
        let states: Vec<_> = links.iter().map(state).collect();
        let mut triggered = Triggered { states: Some(states.clone()), ..Triggered::default() };
        let is_met = |link: &Link| {
            is_scheduled(link) || link.parent_is_done || state(link) == LinkState::Met
        };
        let mut ready = periods::ready(self.child.ready, changed);
        // A backfilled period does not wait for the next round of a `@delay` parent.
        let may_backfill =
            links.iter().all(|link| is_met(link) || chain.has_recurred(&link.parent));
        let are_all_met = links.iter().all(is_met);
        ready.retain(|record| if record.is_backfill { may_backfill } else { are_all_met });
        triggered.has_more = !ready.is_empty();
        if !triggered.has_more || self.is_held() {
            return triggered;
        }
        let Some((record, required)) =
            periods::next_to_open(task, &ready, chain, self.snapshot.at.now, changed)
        else {
            return triggered;
        };
        let origin = match record {
            Record { is_backfill: true, .. } => Origin::Backfill,
            _ if ready.len() == 1 && links.iter().all(|link| link.parent_is_done) => {
                Origin::LastParents
            }
            Record { outcome: Some(RoundOutcome::Skipped), .. } => Origin::MendedParents,
            _ => Origin::Parents,
        };
        let round = Some(task.progress.round as u32);
        changed
            .insert(record.scheduled_at, Record { round, pending: Some(Pending::Open), ..record });
        let opened = self.open(record.scheduled_at, origin, required, changes);
        // One success of an unscheduled parent counts for all the periods that were waiting for it,
        // so the links are reset only by the last of them.
        let is_used_up =
            !record.is_backfill && ready.iter().filter(|other| !other.is_backfill).count() == 1;
        let states = if is_used_up { opened.states.clone() } else { Some(states) };
        Triggered { has_more: ready.len() > 1 || changed.len() > 1, states, ..opened }
    }

    /// Opens a round each time that all parents have succeeded, for a child with no scheduled
    /// parent.
    fn open_after_all(&self, changes: &mut Changes) -> Triggered {
        let Child { task, links, .. } = *self.child;
        let now = self.snapshot.at.now;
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
        let is_recovery =
            |link: &Link| link.state == LinkState::Failed && link.events == [LinkEvent::Recovered];
        let origin = match links {
            _ if links.iter().all(|link| link.parent_is_done) => Origin::LastParents,
            _ if links.iter().any(is_recovery) => Origin::MendedParents,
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
        required: Vec<RequiredRound>,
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
        Triggered { states, opened: Some(required), ..Triggered::default() }
    }
}

/// Returns the links' states after their events. If every parent has ended and one has failed, the
/// states are kept so that a rerun can complete the set. The next regular round of any parent
/// resets them.
fn with_events(links: &[Link]) -> Vec<LinkState> {
    let before: Vec<_> = links.iter().map(|link| link.state).collect();
    let starts_over = before.contains(&LinkState::Failed)
        && have_all_ended(links, &before)
        && has_regular_event(links);
    let state = |link: &Link| match if starts_over { LinkState::Unmet } else { link.state } {
        _ if link.events.iter().any(|event| *event != LinkEvent::Failed) => LinkState::Met,
        LinkState::Unmet if link.events.contains(&LinkEvent::Failed) => LinkState::Failed,
        state => state,
    };
    links.iter().map(state).collect()
}

fn has_regular_event(links: &[Link]) -> bool {
    links.iter().any(|link| link.events.iter().any(|event| *event != LinkEvent::Recovered))
}

fn have_all_ended(links: &[Link], states: &[LinkState]) -> bool {
    let has_ended = |(link, state): (&Link, _)| link.parent_is_done || state != &LinkState::Unmet;
    links.iter().zip(states).all(has_ended) && states.iter().any(|state| *state != LinkState::Unmet)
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
            ended_rounds: Vec::new(),
            parent_is_done,
        };
        let links = [
            link(LinkState::Met, vec![], false),
            link(LinkState::Unmet, vec![LinkEvent::Succeeded], true),
        ];
        assert_eq!(with_events(&links), [LinkState::Met; 2]);
    }
}

//! Tasks that run after others have succeeded.

use super::Changes;
use super::round::Opening;
use crate::history::{Entry, Outcome};
use crate::run::Origin;
use crate::scene::Scene;
use crate::task::{TaskRow, status};
use crate::time;
use crate::word::words;

/// The `nextTriggerTime` of a task that waits for its parents.
const NEVER: &str = "9999-12-31 00:00:00.000";

words! {
    /// How a parent has fared since its child was last triggered.
    pub enum LinkState {
        Unmet = "unmet",
        Met = "met",
        Failed = "failed",
    }
}

words! {
    /// How a round ended, for the tasks that run after it. The words are columns of `TaskLink`.
    pub enum News {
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
    pub news: Vec<News>,
    /// The parent has run and will not run again by itself, so its success stands.
    pub parent_is_done: bool,
}

/// Takes the task off the clock. Its links will trigger it.
pub fn await_parents(task: &TaskRow, changes: &mut Changes) {
    let progress = changes.progress(task);
    progress.next_trigger_time = Some(NEVER.into());
    progress.wait();
}

/// What to do with a task's links.
#[derive(Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Their news is dealt with, and these are their states.
    Settled(Vec<LinkState>),
    /// The task cannot run now; look again later.
    Waits,
    /// The task's `after` or its times have changed.
    Outdated,
}

pub fn trigger(
    task: &TaskRow,
    links: &[Link],
    round_id: String,
    scene: &Scene,
    changes: &mut Changes,
) -> Trigger {
    let at = scene.at;
    if task.progress.open.is_some() || !Origin::Parents.may_run(&task.progress) {
        return Trigger::Waits;
    }
    let (work, timing) = match task.work().and_then(|work| Ok((work, task.timing(at.column_zone)?)))
    {
        Ok(read) => read,
        Err(fault) => {
            changes.invalidate(task, &fault, at.now);
            return Trigger::Waits;
        }
    };
    let parents = work.options.after.as_deref().unwrap_or_default();
    let is_listening = match task.progress.has_ended() {
        true => timing.next <= Some(at.now),
        false => task.progress.next_trigger_time.as_deref() == Some(NEVER),
    };
    if !is_listening
        || timing.first > Some(at.now)
        || !parents.iter().eq(links.iter().map(|it| &it.parent))
    {
        // With no time it is linked afresh, or runs by its own schedule.
        changes.progress(task).next_trigger_time.take_if(|time| time == NEVER);
        return Trigger::Outdated;
    }

    let states = with_news(links);
    if !have_all_ended(links, &states) {
        return Trigger::Settled(states);
    }
    let failed = links
        .iter()
        .zip(&states)
        .find(|(it, state)| **state == LinkState::Failed && !it.parent_is_done);
    if let Some((Link { parent, .. }, _)) = failed {
        if links.iter().any(|link| link.news.iter().any(|news| *news != News::Mended)) {
            let note = Some(format!("it runs after {parent:?}, whose round failed"));
            changes.history.push(Entry { note, ..Entry::of_task(task, Outcome::Skipped, at.now) });
            changes.news.push((task.id.clone(), News::Failed));
        }
        return Trigger::Settled(states);
    }
    if scene.controls.holds(&work.placement.route.task_type) {
        return Trigger::Waits;
    }

    let mends = |link: &Link| link.state == LinkState::Failed && link.news == [News::Mended];
    let origin = match links {
        _ if links.iter().all(|link| link.parent_is_done) => Origin::LastParents,
        _ if links.iter().any(mends) => Origin::MendedParents,
        _ => Origin::Parents,
    };
    let progress = changes.progress(task);
    progress.status = status::WAITING;
    let time = (origin == Origin::LastParents).then(|| time::to_column(at.now, at.column_zone));
    progress.next_trigger_time = Some(time.unwrap_or(NEVER.into()));
    Opening { round_id, scheduled_at: at.now, origin, shards: None }
        .begin(task, &work, scene, changes);
    Trigger::Settled(vec![LinkState::Unmet; links.len()])
}

/// When every parent has had its turn and one has failed, the states are kept for a rerun to
/// complete. The next regular round of any parent begins a new turn, or else one day's success
/// would pair with the next day's for ever after.
fn with_news(links: &[Link]) -> Vec<LinkState> {
    let before: Vec<_> = links.iter().map(|link| link.state).collect();
    let is_new_turn = before.contains(&LinkState::Failed)
        && have_all_ended(links, &before)
        && links.iter().any(|link| link.news.iter().any(|news| *news != News::Mended));
    let state = |link: &Link| match if is_new_turn { LinkState::Unmet } else { link.state } {
        _ if link.news.iter().any(|news| *news != News::Failed) => LinkState::Met,
        LinkState::Unmet if link.news.contains(&News::Failed) => LinkState::Failed,
        state => state,
    };
    links.iter().map(state).collect()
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
        let link =
            |state, news, parent_is_done| Link { parent: "p".into(), state, news, parent_is_done };
        let links = [
            link(LinkState::Met, vec![], false),
            link(LinkState::Unmet, vec![News::Succeeded], true),
        ];
        assert_eq!(with_news(&links), [LinkState::Met; 2]);
    }
}

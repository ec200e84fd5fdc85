//! Why a task waits for a limit, its group's turn or an earlier ordered task.

use super::{Reason, Situation, Why, because};
use crate::rules::limits::Reached;
use crate::say;
use crate::task::status;

impl Situation {
    pub(super) fn earlier_ordered_task(&self) -> Option<Why> {
        let earlier = self.earlier_task.as_ref()?;
        let (task, mutex) = (&earlier.id, self.task.placement().ok()?.mutex?);
        let sentence = say!(
            "It waits for {task}, which is before it in the order of the mutex {mutex}.",
            task = task,
            mutex = mutex
        );
        let remark = match earlier.progress.status {
            status::WAITING | status::RUNNING => None,
            status::FAILED => Some(say!(
                "That task has failed, expired or been cancelled. Rerun it or delete it."
            )),
            status::PAUSED => Some(say!("That task is paused.")),
            _ => Some(say!("That task is invalid. Fix it or delete it.")),
        };
        let why = because(Reason::Ordered, sentence).behind(None, task);
        Some(Why { needs_someone: remark.is_some(), remarks: Vec::from_iter(remark), ..why })
    }

    pub(super) fn limit(&self) -> Option<Why> {
        let placement = self.task.placement().ok()?;
        let (task_type, group) = (&placement.route.task_type, &placement.group);
        let reached = self.reached_limit?;
        let sentence = match reached {
            Reached::Runs(limit) => {
                say!("Its type {type} is at its limit of {limit} at once.", type = task_type, limit = limit)
            }
            Reached::Rate { rate, .. } => {
                say!("Its type {type} is at its rate limit of {rate}.", type = task_type, rate = rate)
            }
            Reached::RunsPerGroup(limit) if group.is_empty() => {
                say!(
                    "The tasks with no group are at the limit of {limit} at once for each group.",
                    limit = limit
                )
            }
            Reached::RunsPerGroup(limit) => {
                say!(
                    "Its group {group} is at the limit of {limit} at once for each group.",
                    group = group,
                    limit = limit
                )
            }
            Reached::RatePerGroup { rate, .. } if group.is_empty() => {
                say!(
                    "The tasks with no group are at the rate limit of {rate} for each group.",
                    rate = rate
                )
            }
            Reached::RatePerGroup { rate, .. } => {
                say!(
                    "Its group {group} is at the rate limit of {rate} for each group.",
                    group = group,
                    rate = rate
                )
            }
        };
        let why = because(Reason::Limited, sentence);
        Some(match self.hung_runs().filter(|_| matches!(reached, Reached::Runs(_))) {
            Some(hung) => Why { needs_someone: true, remarks: vec![hung.sentence], ..why },
            None => why,
        })
    }

    pub(super) fn turn(&self) -> Why {
        because(
            Reason::SlotsBusy,
            say!("It waits its turn: the groups of its type share the workers."),
        )
    }
}

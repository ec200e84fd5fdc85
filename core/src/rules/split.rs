//! Splits a round into its shards. A worker decides how, because only workers know their custom
//! strategies and round handlers, and because at least one worker is then alive to take shards.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Changes;
use super::round::{end_run, may_resume};
use crate::run::history::{Entry, Outcome};
use crate::run::{Phase, Run};
use crate::task::TaskRow;
use crate::task::options::Options;
use crate::time::Moment;

/// What happens to one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// It runs on the worker with this id, or on any worker.
    Run(Option<String>),
    Disabled,
    /// It succeeded in the round that this one reruns.
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    /// One for each shard.
    pub parts: Vec<Part>,
    /// A before-round handler ran, which the history should show.
    pub had_before: bool,
    pub has_after: bool,
}

impl Part {
    /// `assignees` has an entry for each shard.
    pub fn all(
        assignees: Vec<Option<String>>,
        options: &Options,
        done: &BTreeSet<u32>,
    ) -> Vec<Self> {
        let part = |(shard, assignee)| match shard {
            _ if done.contains(&shard) => Self::Done,
            _ if options.is_disabled(shard) => Self::Disabled,
            _ => Self::Run(assignee),
        };
        (0..).zip(assignees).map(part).collect()
    }
}

/// Replaces the round's first run with its shards.
pub(super) fn apply(run: Run, task: &TaskRow, split: &Split, at: Moment, changes: &mut Changes) {
    let run = Run { shards: split.parts.len() as u32, has_after: split.has_after, ..run };
    let mut runs = 0;
    for (shard, part) in (0..).zip(&split.parts) {
        let shard = run.sibling(Phase::Shard, shard, at.now);
        match part {
            Part::Run(assignee) => {
                let has_checkpoint = may_resume(&run, task);
                changes.new_runs.push(Run { assignee: assignee.clone(), has_checkpoint, ..shard });
                runs += 1;
            }
            Part::Disabled => {
                let entry = Entry::of_attempt(&shard, Outcome::Skipped, at.now);
                changes
                    .history
                    .push(Entry { note: Some("this shard is disabled".into()), ..entry });
            }
            Part::Done => {}
        }
    }
    if runs == 0 {
        return end_run(&run, task, false, at, changes);
    }
    if let Some(round) = &mut changes.progress(task).open {
        round.runs = runs;
        round.ended += u32::from(split.had_before);
    }
    changes.removed_runs.push(run.key);
}

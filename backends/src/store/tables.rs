//! The tables, as plain functions on a `Db`: one file for each, named for it.
//!
//! A file lists its table's columns once, in a `record!`, and holds the statements that more than
//! one handle needs. `chains`, `limit_usage` and `snapshot` combine several tables.

pub(crate) mod chains;
pub(crate) mod limit_usage;
pub(crate) mod snapshot;
pub(crate) mod task;
pub(crate) mod task_audit;
pub(crate) mod task_control;
pub(crate) mod task_history;
pub(crate) mod task_link;
#[cfg(feature = "admin")]
pub(crate) mod task_memo;
pub(crate) mod task_rate;
pub(crate) mod task_request;
pub(crate) mod task_round;
pub(crate) mod task_run;
pub(crate) mod task_signal;
pub(crate) mod task_step;
pub(crate) mod task_token;
pub(crate) mod task_worker;

#[cfg(feature = "admin")]
use taskbell_core::admin::bulk::BulkState;
use taskbell_core::chain::{Pending, RoundOutcome};
use taskbell_core::rules::LinkState;
use taskbell_core::run::history::Outcome;
use taskbell_core::run::step::{StepKind, StepState};
use taskbell_core::run::{Failover, Origin, Phase, RunState, Via};

use crate::db::batch::{Column, Kind};

#[cfg(feature = "admin")]
crate::db::row::word_columns!(BulkState);
crate::db::row::word_columns!(
    Failover,
    LinkState,
    Origin,
    Outcome,
    Pending,
    RoundOutcome,
    RunState,
    StepKind,
    StepState,
    Phase,
    Via
);

pub(crate) const TASK_ID: Column = Column("taskId", Kind::TaskId);

pub(crate) fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

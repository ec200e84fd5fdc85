//! The life of a run, with a file for each step.

pub(crate) mod claim;
pub(crate) mod committed;
pub(crate) mod due;
pub(crate) mod expire;
pub(crate) mod finish;
pub(crate) mod lock;
pub(crate) mod open;
pub(crate) mod quarantine;
pub(crate) mod reconcile;
pub(crate) mod renew;
pub(crate) mod take_over;
pub(crate) mod transaction;

//! What the tests share with the worker that they run.

pub mod ledger;
pub mod script;

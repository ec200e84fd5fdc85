//! Fixtures and helpers that several groups of tests use. Most tests start with a `rig::Rig`.

pub(crate) mod own_stack;
pub(crate) mod rig;
pub(crate) mod web;

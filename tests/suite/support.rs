//! What the tests share.

pub(crate) mod own_stack;
pub(crate) mod rig;
pub(crate) mod web;

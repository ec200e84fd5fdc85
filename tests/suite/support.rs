//! Fixtures and helpers that several groups of tests use. Most tests start with a `rig::Rig`.

pub mod alert_receivers;
pub mod api;
pub mod certificates;
pub mod command_worker;
pub mod console_client;
pub mod faults;
pub mod gateway_client;
pub mod metrics;
pub mod own_redis;
pub mod own_stack;
pub mod rig;
pub mod shell;
pub mod shop;
pub mod web;

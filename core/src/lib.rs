//! Taskbell's tasks, cron and rules. Nothing here does I/O or reads a clock.
//!
//! This crate may change in any release. Depend on `taskbell` instead.

pub mod access;
pub mod alert;
pub mod calendar;
pub mod canary;
pub mod capacity;
pub mod chain;
pub mod clock;
pub mod concern;
pub mod control;
pub mod cron;
pub mod definition;
pub mod duration;
pub mod history;
pub mod import;
pub mod limits;
pub mod name;
pub mod operation;
pub mod options;
pub mod recurrence;
pub mod renewals;
pub mod request;
pub mod retry;
pub mod route;
pub mod rules;
pub mod run;
pub mod scene;
pub mod schedule;
pub mod secret;
pub mod sentence;
pub mod stats;
pub mod strategy;
pub mod task;
pub mod time;
pub mod trace;
mod typed;
pub mod why;
pub mod word;
pub mod worker;
pub mod xxl_job;
pub mod zone;

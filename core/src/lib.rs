//! Taskbell's tasks, cron and rules. Nothing here does I/O or reads a clock.

pub mod canary;
pub mod cron;
pub mod duration;
pub mod history;
pub mod limits;
pub mod name;
pub mod options;
pub mod retry;
pub mod route;
pub mod rules;
pub mod run;
pub mod schedule;
pub mod secret;
pub mod task;
pub mod time;
mod typed;
pub mod zone;

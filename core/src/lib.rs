//! Taskbell's tasks, cron and rules. Nothing here does I/O or reads a clock.

pub mod cron;
pub mod duration;
pub mod name;
pub mod route;
pub mod run;
pub mod secret;
mod typed;
pub mod zone;

//! Schedules: cron expressions, intervals and calendars.

pub mod calendar;
pub mod cron;
pub mod recurrence;

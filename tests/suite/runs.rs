//! How tasks become rounds and runs, and how those end, mostly with real servers and workers.

mod bad_rows;
mod canaries;
mod chains;
mod controls;
mod dependencies;
mod edits;
mod extra_rounds;
mod limits;
pub(crate) mod mutexes;
mod outcomes;
mod reruns;
mod rollouts;
mod rounds;
mod schedules;
pub(crate) mod server;
mod shards;
mod strategies;

//! How tasks become rounds and runs, and how those end, mostly with real servers and workers.

mod bad_rows;
mod canaries;
mod chains;
mod controls;
mod debounce;
mod dependencies;
mod early;
mod edits;
mod expiry;
mod extra_rounds;
mod flow;
mod ladders;
mod mutexes;
mod outcomes;
mod prefetch;
mod reruns;
mod rollouts;
mod rounds;
mod schedules;
mod shards;
mod size_limits;
mod steps;
mod strategies;

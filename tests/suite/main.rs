//! Every test that needs a real service or process. Run it with `scripts/test`.

use taskbell_tests::{on_each_engine, process, proxy, services, sql};

mod api;
mod bad_rows;
mod broker;
mod canaries;
mod cli;
mod compose;
mod controls;
mod cron;
mod dependencies;
mod edits;
mod examples;
mod extra_rounds;
mod faults;
mod grants;
mod guards;
mod handlers;
mod limits;
mod locks;
mod mutexes;
mod obstacles;
mod outcomes;
mod purge;
mod rig;
mod rollouts;
mod rounds;
mod schedules;
mod schema;
mod sdk;
mod server;
mod shards;
mod stats;
mod steps;
mod strategies;
mod tls;
mod workers;

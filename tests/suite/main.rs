//! Every test that needs a real service or process. Run it with `scripts/test`.

use taskbell_tests::{on_each_engine, process, proxy, services, sql};

mod bad_rows;
mod broker;
mod canaries;
mod cli;
mod compose;
mod cron;
mod edits;
mod examples;
mod faults;
mod grants;
mod guards;
mod handlers;
mod limits;
mod locks;
mod mutexes;
mod outcomes;
mod purge;
mod rig;
mod rounds;
mod schema;
mod sdk;
mod server;
mod shards;
mod tls;
mod workers;

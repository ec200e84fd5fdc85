//! Every test that needs a real service or process. Run it with `scripts/test`.

mod bad_rows;
mod broker;
mod canaries;
mod cli;
mod compose;
mod cron;
mod edits;
mod examples;
mod handlers;
mod locks;
mod mutexes;
mod outcomes;
mod process;
mod proxy;
mod rig;
mod rounds;
mod schema;
mod sdk;
mod server;
mod services;
mod shards;
mod sql;
mod workers;

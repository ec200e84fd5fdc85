//! Every test that needs a real service or process. Run it with `scripts/test`.

mod broker;
mod cli;
mod compose;
mod cron;
mod locks;
mod process;
mod proxy;
mod schema;
mod services;

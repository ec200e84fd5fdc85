//! Every test that needs a real service or process. Run it with `scripts/test`.

mod cli;
mod cron;
mod process;
mod schema;
mod services;

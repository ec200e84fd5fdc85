//! The integration suite: every test that needs a real service or process. Run it with
//! `scripts/test`. The shared fixtures are in `support`.

use taskbell_tests::{
    on_each_engine, on_each_server_engine, on_mysql_and_sqlite, process, proxy, services, sql,
    with_connection,
};

mod admin;
mod backends;
mod cli;
mod deploy;
mod exec;
mod faults;
mod heavy;
mod monitoring;
mod remote;
mod runs;
mod sdk;
mod server;
mod store;
mod support;

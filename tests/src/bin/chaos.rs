//! The fault harness. `scripts/chaos` starts its services and runs it.

use std::process::ExitCode;

use clap::Parser;
use taskbell_tests::chaos::{self, Options};

#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn main() -> ExitCode {
    if chaos::run(Options::parse()).await { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

//! The entry point of the `taskbell` binary.

use std::process::ExitCode;

#[tokio::main]
async fn main() -> ExitCode {
    taskbell_server::cli::main().await
}

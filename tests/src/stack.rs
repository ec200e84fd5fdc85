//! Runs commands of `scripts/stack`.

use tokio::process::Command;

/// Returns the command's output, and panics if it fails.
pub async fn run(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?}: {errors}", command.as_std());
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

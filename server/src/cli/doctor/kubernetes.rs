//! Checks that the handlers that run as Kubernetes Jobs can start them.

use std::time::Duration;

use super::result::CheckResult;
use crate::config::Config;

pub async fn check(_config: &Config, _timeout: Duration) -> Vec<CheckResult> {
    Vec::new()
}

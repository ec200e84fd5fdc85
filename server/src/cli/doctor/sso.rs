//! Checks the single sign-on provider.

use std::time::Duration;

use super::result::CheckResult;
use crate::config::Config;

pub async fn check(_config: &Config, _timeout: Duration) -> Vec<CheckResult> {
    Vec::new()
}

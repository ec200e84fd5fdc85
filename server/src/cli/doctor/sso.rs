//! Checks the single sign-on provider.

use std::convert::Infallible;
use std::time::Duration;

use super::result::{CheckResult, with_timeout};
use crate::access::sso::{Authorization, Provider, ProviderError, Sso};
use crate::config::Config;

const PROVIDER: &str = "sso provider";
const CLIENT: &str = "sso client";
const GROUPS: &str = "sso groups";

pub async fn check(config: &Config, timeout: Duration) -> Vec<CheckResult> {
    let Some(sso) = &config.access.sso else { return Vec::new() };
    let mut results = match with_timeout(timeout, Provider::discover(sso)).await {
        Ok(provider) => {
            let found = format!("{} answers; signing keys: {}", sso.issuer, provider.keys);
            vec![CheckResult::ok(PROVIDER, found), client(sso, &provider, timeout).await]
        }
        Err(cause) => {
            let remedy = "check sso.issuer, and that this machine can reach the provider";
            vec![CheckResult::failed(PROVIDER, cause, remedy)]
        }
    };
    if sso.groups.is_empty() {
        let remedy = r#"add [sso.groups.NAME] with role = "viewer""#;
        results.push(CheckResult::warning(
            GROUPS,
            "none has a role, so nobody can sign in",
            remedy,
        ));
    }
    results
}

/// Sends a code that was never issued. A provider that accepts the client then complains of the code.
async fn client(sso: &Sso, provider: &Provider, timeout: Duration) -> CheckResult {
    let authorization = Authorization::random();
    let exchange = provider.exchange("taskbell-doctor", &authorization);
    let answer = with_timeout(timeout, async { Ok::<_, Infallible>(exchange.await) }).await;
    match answer.unwrap_or_else(|cause| Err(ProviderError::Unavailable(cause))) {
        Err(error @ ProviderError::ClientRefused(_)) => {
            let remedy = "copy both from the provider again, and check that sso.client_auth is the \
                          method that it expects";
            CheckResult::failed(CLIENT, error, remedy)
        }
        Err(error @ ProviderError::Unavailable(_)) => CheckResult::failed(
            CLIENT,
            error,
            "check that this machine can reach the token endpoint",
        ),
        Err(ProviderError::Refused(answer)) if answer.starts_with("invalid_grant") => {
            let redirect_url = &sso.redirect_url;
            let found =
                format!("the secret was not refused; the redirect URI must be {redirect_url}");
            CheckResult::ok(CLIENT, found)
        }
        other => {
            let answer = other.map_or_else(|error| error.to_string(), |_| "it was accepted".into());
            let found = format!("a made-up code did not get invalid_grant: {answer}");
            CheckResult::warning(CLIENT, found, "check sso.client_auth, and try to sign in")
        }
    }
}

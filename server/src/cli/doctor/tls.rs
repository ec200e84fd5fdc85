//! Checks the server's certificate.

use std::time::Duration;

use jiff::Timestamp;
use url::Url;

use super::result::CheckResult;
use crate::config::Config;
use crate::logging::one_line;
use crate::tls::Certificate;

const CHECK: &str = "tls";
const RENEW: &str = "replace both files; servers load them within seconds";
const MAX_NOTICE: Duration = Duration::from_hours(14 * 24);

pub fn check(config: &Config) -> Option<CheckResult> {
    let certificate = match Certificate::load(config.tls.as_ref()?) {
        Ok(certificate) => certificate,
        Err(error) => {
            let remedy = "give tls_cert_file the PEM chain, starting with the server's own \
                          certificate, and tls_key_file its key";
            return Some(CheckResult::failed(CHECK, one_line(&error), remedy));
        }
    };
    if let Err(cause) = certificate.check_dates() {
        return Some(CheckResult::failed(CHECK, cause, RENEW));
    }
    let Certificate { not_before, not_after, .. } = certificate;
    let expiry = format!("the certificate expires at {not_after}");
    // A short-lived certificate is usually renewed with a third of its time left.
    let notice = MAX_NOTICE.min(not_after.duration_since(not_before).unsigned_abs() / 4);
    if Timestamp::now() + notice > not_after {
        return Some(CheckResult::warning(CHECK, expiry, RENEW));
    }
    let public_url = config.public_url.as_ref().and_then(|url| Url::parse(url).ok());
    Some(match public_url.as_ref().and_then(Url::host_str) {
        Some(host) if !certificate.is_valid_for(host) => CheckResult::warning(
            CHECK,
            format!("the certificate is not for {host}, the host of public_url"),
            "add the host to its subjectAltName, unless a proxy has its own certificate",
        ),
        _ => CheckResult::ok(CHECK, expiry),
    })
}

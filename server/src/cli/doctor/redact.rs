//! Checks that workers know which values to hide.

use taskbell_backends::store::Store;

use super::context::{AppContext, CHECK_DATABASE};
use super::result::{CheckResult, with_timeout};

const CHECK: &str = "redact";

pub async fn check(cx: &AppContext<'_>, store: &Store) -> Option<CheckResult> {
    let configured = Some(&cx.app.redact).filter(|keys| !keys.is_empty())?;
    let stored = match with_timeout(cx.timeout, store.controls().load()).await {
        Ok(controls) => controls.redacted_keys(),
        Err(cause) => return Some(CheckResult::failed(CHECK, cause, CHECK_DATABASE)),
    };
    let names = configured.names().iter().map(String::as_str);
    let missing = Vec::from_iter(names.filter(|name| !stored.names().iter().any(|it| it == name)));
    Some(match missing.is_empty() {
        true => CheckResult::ok(CHECK, format!("workers hide {}", stored.names().join(", "))),
        false => CheckResult::failed(
            CHECK,
            format!("workers do not hide {}", missing.join(", ")),
            "give every server this setting; they pass it on to the workers",
        ),
    })
}

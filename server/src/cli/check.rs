//! `taskbell check`: the settings in force, with no secret in them.

use taskbell_core::concern::Kind;
use taskbell_core::duration::format;
use taskbell_core::secret::Secret;

use super::{ConfigFile, print};
use crate::config::{Action, AppConfig, Channel, HandlerConfig};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let mut lines = vec![
        format!("listen: {}", config.listen),
        format!("broker: {}", config.broker_url.as_ref().map_or("none", scheme)),
        format!("locks: {}", config.lock_url.as_ref().map_or("each app's database", scheme)),
        format!("namespace: {}", config.namespace),
        format!("poll_interval: {}", format(config.poll_interval)),
        format!("lease: {}", format(config.lease)),
        format!("shutdown_grace: {}", format(config.shutdown_grace)),
        format!("slots: {}", config.slots),
        format!("overdue_after: {}", format(config.overdue_after)),
    ];
    lines.extend(config.public_url.iter().map(|url| format!("public_url: {url}")));
    lines.extend(config.apps.iter().map(|(name, it)| format!("app {name}: {}", app(it))));
    lines.extend(config.handlers.iter().map(|(name, it)| format!("type {name}: {}", handler(it))));
    lines.extend(config.alerts.iter().map(|(name, it)| format!("alerts {name}: {}", channel(it))));
    print(&lines.join("\n"))
}

fn scheme(url: &Secret) -> &str {
    url.expose().split_once(':').map_or("unknown", |(scheme, _)| scheme)
}

fn app(app: &AppConfig) -> String {
    let parts = [
        Some(scheme(&app.database_url).to_owned()),
        app.column_time_zone.map(|offset| format!("column_time_zone {offset}")),
        app.canary_fallback.map(|wait| format!("canary_fallback {}", format(wait))),
        Some(app.retention.to_string()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn channel(channel: &Channel) -> String {
    let words =
        |kinds: &Vec<Kind>| kinds.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" ");
    let parts = [
        Some(channel.target.to_string()),
        Some(
            channel
                .apps
                .as_ref()
                .map_or("all apps".into(), |apps| format!("apps {}", apps.join(" "))),
        ),
        channel.kinds.as_ref().map(|kinds| format!("kinds {}", words(kinds))),
        Some(format!("language {}", channel.language.tag())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn handler(handler: &HandlerConfig) -> String {
    let action = match &handler.action {
        Action::Command(command) => format!("runs {}", command.program),
        Action::Http(http) => format!("{} {}", http.method, http.origin()),
    };
    let parts = [
        Some(action),
        handler.timeout.map(|timeout| format!("timeout {}", format(timeout))),
        handler.max_attempts.map(|count| format!("max_attempts {count}")),
        handler.backoff.map(|wait| format!("backoff {}", format(wait))),
        handler.concurrency.map(|runs| format!("concurrency {runs}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

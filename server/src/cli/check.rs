//! `taskbell check`: prints the effective settings, without secrets.

use anyhow::{Result, anyhow, bail};
use taskbell_core::admin::issue::Kind;
use taskbell_core::duration::format;
use taskbell_core::secret::Secret;

use super::terminal::eprint_line;
use super::{ConfigFile, print};
use crate::access::Roles;
use crate::access::sso::Sso;
use crate::config::{
    Access, Action, AppConfig, Channel, CommandConfig, Config, HandlerConfig, JobConfig,
    TOKEN_PREFIX, TlsFiles, has_placeholder, may_have_placeholder,
};
use crate::exec::kubernetes::Template;
use crate::tls::Certificate;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let Config { apps, handlers, alerts, access, .. } = &config;
    let is_empty =
        apps.is_empty() && handlers.is_empty() && alerts.is_empty() && access.is_closed();
    if let Some(path) = args.config.path().filter(|_| is_empty) {
        bail!("{} configures no app; add [apps.NAME] with its database_url", path.display());
    }
    let mut lines = vec![
        format!("listen: {}", config.listen),
        format!("broker: {}", config.broker_url.as_ref().map_or("none".into(), broker_summary)),
        format!(
            "locks: {}",
            config.lock_url.as_ref().map_or("each app's database".into(), lock_summary)
        ),
        format!("namespace: {}", config.namespace),
        format!("poll_interval: {}", format(config.poll_interval)),
        format!("lease: {}", format(config.lease)),
        format!("shutdown_grace: {}", format(config.shutdown_grace)),
        format!("slots: {}", config.slots.unwrap_or(16)),
        format!("overdue_after: {}", format(config.overdue_after)),
    ];
    if let Some(files) = &config.tls {
        lines.push(format!("tls: {}", tls(files)?));
    }
    if let Some(size) = config.memory_capacity {
        lines.push(format!("memory_capacity: {size}"));
    }
    if let Some(url) = &config.public_url {
        lines.push(format!("public_url: {url}"));
    }
    lines.extend(config.apps.iter().map(|(name, it)| format!("app {name}: {}", app(it))));
    for (name, it) in &config.handlers {
        let line = handler(it).map_err(|error| anyhow!("handlers.{name}.kubernetes.{error:#}"))?;
        lines.push(format!("type {name}: {line}"));
    }
    lines.extend(config.alerts.iter().map(|(name, it)| format!("alerts {name}: {}", channel(it))));
    lines.extend(accounts(&config));
    print(&lines.join("\n"))?;
    warnings(&config).iter().for_each(|warning| eprint_line(&format!("warning: {warning}")));
    Ok(())
}

/// Warns about settings that are often mistakes but may be intended.
fn warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    if config.apps.is_empty() {
        warnings.push("no app is configured, so no task can run".into());
    }
    // This is not an error, because the app may be about to be added or have just been removed.
    for (holder, roles) in role_holders(&config.access) {
        for app in roles.by_app.keys().filter(|app| !config.apps.contains_key(*app)) {
            warnings.push(format!("{holder} has a role in {app}, but no app has that name"));
        }
    }
    for (name, handler) in &config.handlers {
        if name.as_str().ends_with(".kubernetes") && matches!(handler.action, Action::Command(_)) {
            warnings.push(format!("type {name} runs on the worker; for a Job, give it an image"));
        }
    }
    // This is not an error either: cron does not expand variables, and the program may expand its
    // own arguments.
    for (name, handler) in &config.handlers {
        let (arguments, env) = match &handler.action {
            Action::Command(command) => (&command.arguments[..], &command.env),
            Action::Job(job) => (job.command.as_deref().unwrap_or_default(), &job.env),
            Action::Http(_) => continue,
        };
        let is_script_flag =
            |argument: &&String| argument.starts_with('-') && argument.ends_with('c');
        let plain = arguments.iter().take_while(|argument| !is_script_flag(argument));
        if plain.chain(env.iter().map(|variable| &variable.value)).any(|text| has_placeholder(text))
        {
            warnings.push(format!(
                "type {name}: its command or env holds a placeholder such as ${{NAME}}, which the \
                 program gets unexpanded"
            ));
        }
    }
    for (setting, _) in secrets(config).into_iter().filter(|(_, it)| may_have_placeholder(it)) {
        warnings.push(format!(
            "{setting} seems to hold a placeholder such as $NAME, which is not expanded"
        ));
    }
    warnings
}

/// Every URL and header value, with the name of its setting.
fn secrets(config: &Config) -> Vec<(String, &str)> {
    let mut secrets = Vec::new();
    for (setting, url) in [("broker_url", &config.broker_url), ("lock_url", &config.lock_url)] {
        if let Some(url) = url {
            secrets.push((setting.to_owned(), url.expose()));
        }
    }
    for (name, app) in &config.apps {
        secrets.push((format!("apps.{name}.database_url"), app.database_url.expose()));
    }
    for (name, handler) in &config.handlers {
        let Action::Http(http) = &handler.action else { continue };
        secrets.push((format!("handlers.{name}.url"), http.url.expose()));
        for (header, value) in &http.headers {
            let setting = format!("handlers.{name}.headers.{header}");
            if let Ok(text) = value.to_str() {
                secrets.push((setting, text));
            }
        }
    }
    secrets
}

fn accounts(config: &Config) -> Vec<String> {
    if config.access.is_closed() {
        return vec!["accounts: none, so the API and the console are closed".into()];
    }
    let line = |(holder, Roles { elsewhere, by_app }): (String, &Roles)| {
        let others = if by_app.is_empty() { "every app" } else { "other apps" };
        let places = by_app.iter().map(|(app, role)| (app.as_str(), *role));
        let places = places.chain(elsewhere.map(|role| (others, role)));
        let roles: Vec<_> =
            places.map(|(app, role)| format!("{} in {app}", role.as_str())).collect();
        format!("{holder}: {}", roles.join(", "))
    };
    config.access.sso.iter().map(sso).chain(role_holders(&config.access).map(line)).collect()
}

fn sso(sso: &Sso) -> String {
    let Sso { issuer, client_id, redirect_url, groups_claim, .. } = sso;
    format!(
        "sso: {issuer}, client_id {client_id}, redirect URI {redirect_url}, scopes openid {}, \
         groups_claim {groups_claim}, name_claim {}",
        sso.scopes.join(" "),
        sso.name_claims().join(" or "),
    )
}

/// Every group, user and token, with its roles.
fn role_holders(access: &Access) -> impl Iterator<Item = (String, &Roles)> {
    let groups = access.sso.iter().flat_map(|sso| &sso.groups);
    let accounts = access.users().chain(access.tokens());
    (groups.map(|(name, roles)| (format!("group {name:?}"), roles)))
        .chain(accounts.map(|(name, account)| (title(name), &account.roles)))
}

fn title(account: &str) -> String {
    account
        .strip_prefix(TOKEN_PREFIX)
        .map_or(format!("user {account}"), |name| format!("token {name}"))
}

fn tls(files: &TlsFiles) -> anyhow::Result<String> {
    if !files.certificate.exists() && !files.key.exists() {
        eprint_line("warning: tls_cert_file and tls_key_file do not exist; a server needs them");
        return Ok("on".into());
    }
    let certificate = Certificate::load(files)?;
    certificate.check_dates().map_err(|cause| anyhow::anyhow!("tls_cert_file: {cause}"))?;
    Ok(format!("the certificate expires at {}", certificate.not_after))
}

fn scheme(url: &Secret) -> &str {
    url.expose().split_once(':').map_or("unknown", |(scheme, _)| scheme)
}

fn broker_summary(url: &Secret) -> String {
    match taskbell_backends::broker::check_url(url) {
        Ok(nodes) if nodes.len() > 1 => {
            format!("{} (RabbitMQ at {})", scheme(url), nodes.join(","))
        }
        _ => scheme(url).into(),
    }
}

fn lock_summary(url: &Secret) -> String {
    match taskbell_backends::lock::check_url(url) {
        Ok(Some(service)) => format!("{} ({service})", scheme(url)),
        _ => scheme(url).into(),
    }
}

fn app(app: &AppConfig) -> String {
    let parts = [
        Some(scheme(&app.database_url).to_owned()),
        app.column_time_zone.map(|offset| format!("column_time_zone {offset}")),
        app.canary_fallback.map(|wait| format!("canary_fallback {}", format(wait))),
        Some(app.retention.to_string()),
        (!app.redact.is_empty()).then(|| format!("redact {}", app.redact.names().join(" "))),
        app.previous_gateway_token.as_ref().map(|_| "two gateway tokens".to_owned()),
        app.xxl_job
            .as_ref()
            .map(|xxl_job| format!("XXL-JOB executors with {} slots", xxl_job.slots)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn channel(channel: &Channel) -> String {
    let words =
        |kinds: &Vec<Kind>| kinds.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(" ");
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

fn command(command: &CommandConfig) -> String {
    let user = command.user.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
    let parts = [
        Some(format!("runs {}{user} in {}", command.program, command.folder.display())),
        command.clean_env.then(|| "clean_env".to_owned()),
        command.limits.memory.map(|size| format!("memory {size}")),
        command.limits.cpu_time.map(|time| format!("cpu_time {}", format(time))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn job(job: &JobConfig) -> Result<String> {
    let template = Template::load(job)?;
    let parts = [
        Some(format!("a Kubernetes Job of {}", template.image())),
        template.namespace().map(|name| format!("namespace {name}")),
        job.template.as_ref().map(|path| format!("template {}", path.display())),
        job.command.as_ref().map(|words| format!("runs {}", words[0])),
        job.millicores.map(|count| format!("cpu {count}m")),
        job.memory.map(|size| format!("memory {size}")),
        Some(format!("start_timeout {}", format(job.start_timeout))),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// Fails if the template of a Kubernetes handler is wrong.
fn handler(handler: &HandlerConfig) -> Result<String> {
    let action = match &handler.action {
        Action::Command(it) => command(it),
        Action::Http(http) => format!("{} {}", http.method, http.origin()),
        Action::Job(it) => job(it)?,
    };
    let parts = [
        Some(action),
        handler.timeout.map(|timeout| format!("timeout {}", format(timeout))),
        handler.max_attempts.map(|count| format!("max_attempts {count}")),
        handler.backoff.as_ref().map(|backoff| format!("backoff {backoff}")),
        handler.concurrency.map(|runs| format!("concurrency {runs}")),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_without_an_image_is_warned_of() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "handlers.sync.kubernetes.command = ['sync']").unwrap();
        let warnings = warnings(&Config::load(Some(file.path())).unwrap());
        assert!(warnings.concat().contains("type sync.kubernetes runs on the worker"));
    }

    #[test]
    fn a_placeholder_warning_names_the_setting_but_hides_its_value() {
        let text = "apps.a.database_url = 'mysql://u:$HUNTER2@db/x'
            apps.b.database_url = 'mysql://u:{{ HUNTER2 }}@db/x'
            apps.c.database_url = 'mysql://u:pa$$WORD@db/x'
            handlers.h = { url = 'http://h', headers.Authorization = 'Bearer $HUNTER2' }";
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("taskbell.toml");
        std::fs::write(&path, text).unwrap();
        let warnings = warnings(&Config::load(Some(&path)).unwrap());
        let named = Vec::from_iter(warnings.iter().filter_map(|warning| warning.split(' ').next()));
        assert_eq!(
            named,
            ["apps.a.database_url", "apps.b.database_url", "handlers.h.headers.authorization"]
        );
        assert!(!warnings.concat().contains("HUNTER2"));
    }
}

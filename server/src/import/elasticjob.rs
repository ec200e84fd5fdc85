//! Converts the jobs that ElasticJob finds under `elasticjob.jobs`, or in Spring's XML.

mod settings;
#[cfg(test)]
mod tests;
mod xml;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;
use taskbell_core::duration::DurationText;
use taskbell_core::task::Invalid;
use taskbell_core::task::options::{Misfire, Options, Shards, Text};
use taskbell_core::task::strategy::Strategy;
use taskbell_core::time::zone;

use self::settings::Settings;
use super::spring::beans::Bean;
use super::spring::{Properties, path};
use super::{Draft, Handler, ImportOptions, Plan, Timing, quartz_cron};

const METHODS: [&str; 6] = ["POST", "PUT", "PATCH", "DELETE", "GET", "HEAD"];
/// The default read timeout of ElasticJob's HTTP job.
const READ_TIMEOUT_MILLISECONDS: u32 = 5000;
const STRATEGY_TYPE: &str = "job-sharding-strategy-type";
/// What ElasticJob 1 and 2 have instead.
const STRATEGY_CLASS: &str = "job-sharding-strategy-class";
const NEEDS_A_HANDLER: &str = "its code needs a worker with a handler for the task's type";

pub fn read(properties: &Properties, beans: &[Bean], setup: &ImportOptions) -> Plan {
    let mut plan = Plan { notes: properties.notes.clone(), ..Plan::default() };
    let mut shared = Settings::below(properties, &path("elasticjob"), "elasticjob");
    let is_enabled = shared.flag("enabled").unwrap_or_else(|error| {
        plan.add_error("elasticjob", error);
        Some(false)
    });
    shared.forget("jobs");
    plan.notes.extend(shared.finish());

    let jobs = path("elasticjob.jobs");
    let mut names = BTreeMap::new();
    for (path, property) in properties.below(&jobs).filter(|(path, _)| path.len() > 3) {
        // Use the earliest document's spelling of the name, because a variable loses its letter
        // case.
        let first = names.entry(path[..3].to_vec()).or_insert(property);
        if property.document < first.document {
            *first = property;
        }
    }
    for (path, first) in names {
        let name = &first.spelling[2];
        let settings = Settings::below(properties, &path, name);
        add_job(name, settings, is_enabled != Some(false), setup, &mut plan);
    }
    xml::add_jobs(beans, properties, setup, &mut plan);
    plan
}

fn add_job(
    name: &str,
    mut job: Settings,
    is_enabled: bool,
    setup: &ImportOptions,
    plan: &mut Plan,
) {
    let read = draft(format!("{}{name}", setup.prefix), &mut job).and_then(|mut draft| {
        plan.notes.extend(job.finish());
        quartz_cron::rewrite(&mut draft, name, plan).map(|()| draft)
    });
    match read {
        Ok(mut draft) => {
            draft.is_disabled |= !is_enabled;
            // In ElasticJob, Quartz treats one millisecond late as a misfire, whether `misfire` is
            // on or off.
            draft.options.misfire_after = draft.timing.short_misfire_threshold();
            plan.add(name, draft, setup);
        }
        Err(error) => plan.add_error(name, error),
    }
}

/// Identifies the service, since different services' files may all be named `application.yml`.
pub fn service(properties: &Properties, beans: &[Bean]) -> String {
    let keys = ["spring.application.name", "elasticjob.reg-center.namespace"];
    let names = keys.map(|key| properties.list(key)).concat();
    [names, xml::registry_namespaces(beans, properties)].concat().join(" ")
}

/// The job's name is also its type, because a script receives the type as `jobName`.
fn draft(id: String, job: &mut Settings) -> Result<Draft, Invalid> {
    let zone = time_zone(job)?;
    if job.flag("overwrite")? != Some(true) {
        job.note("overwrite", "is off, so ElasticJob goes by the registry, which may differ");
    }
    let timing = job.text("cron")?.map_or(Timing::OnRequest, Timing::Cron);
    let mut draft = Draft {
        zone,
        data: data(job)?,
        options: options(job)?,
        is_disabled: job.flag("disabled")? == Some(true),
        ..Draft::new(id.clone(), id, timing)
    };
    let kind = job.text("elastic-job-type")?.map(|kind| kind.to_uppercase());
    match (kind.as_deref(), job.text("elastic-job-class")?) {
        (Some("SCRIPT"), _) => draft.handler = Some(script(job)?),
        (Some("HTTP"), _) => http(job, &mut draft)?,
        (None, Some(_)) => job.note("elastic-job-class", NEEDS_A_HANDLER),
        // The element's class has been noted.
        (None, None) if job.is_xml => {}
        (None, None) if draft.timing == Timing::OnRequest => {
            let cause = r#"is missing, as are a type and a cron; write a dotted name as "[a.b]""#;
            return Err(Invalid::new("elastic-job-class", cause));
        }
        _ => job.note("elastic-job-type", NEEDS_A_HANDLER),
    }
    Ok(draft)
}

fn time_zone(job: &mut Settings) -> Result<Option<String>, Invalid> {
    let Some(name) = job.text("time-zone")? else { return Ok(None) };
    zone::parse(&name).map_err(|cause| Invalid::new("time-zone", cause))?;
    if name.starts_with("GMT") && !name.chars().all(|c| c.is_ascii_graphic()) {
        job.note("time-zone", "has a space or a wide character, so Java reads it as GMT");
        return Ok(Some("GMT".into()));
    }
    Ok(Some(name))
}

fn data(job: &mut Settings) -> Result<Option<String>, Invalid> {
    Ok(job.text("job-parameter")?.map(|text| {
        if serde_json::from_str::<IgnoredAny>(&text).is_ok() {
            return text;
        }
        job.note("job-parameter", "is not JSON, so it becomes a string: jobParameter has quotes");
        json!(text).to_string()
    }))
}

/// The starter turns `misfire` and `failover` off unless they are set, and nothing is retried.
fn options(job: &mut Settings) -> Result<Options, Invalid> {
    let shards = job.number("sharding-total-count")?.filter(|count| *count != 1);
    let (key, name) = match job.text(STRATEGY_CLASS)? {
        Some(class) => (STRATEGY_CLASS, Some(strategy_of_class(&class).to_owned())),
        None => (STRATEGY_TYPE, job.text(STRATEGY_TYPE)?),
    };
    let strategy = match name.map(|name| name.parse()) {
        None => shards.map(|_| Strategy::Average),
        Some(Ok(strategy)) => Some(strategy),
        Some(Err(_)) => {
            let reason = "has no counterpart, so shards go to whichever worker is free";
            job.note(key, reason);
            None
        }
    };
    let catches_up = job.flag("misfire")? == Some(true);
    Ok(Options {
        shards: shards.map(Shards::Count),
        shard_params: job.text("sharding-item-parameters")?,
        strategy: strategy.map(Text),
        misfire: Some(if catches_up { Misfire::Once } else { Misfire::Skip }),
        failover: Some(job.flag("failover")? == Some(true)),
        max_attempts: Some(1),
        description: job.text("description")?,
        ..Options::default()
    })
}

fn strategy_of_class(class: &str) -> &str {
    match class.rsplit('.').next() {
        Some("AverageAllocationJobShardingStrategy") => "average",
        Some("OdevitySortByNameJobShardingStrategy") => "odevity",
        Some("RotateServerByNameJobShardingStrategy") => "round_robin",
        _ => class,
    }
}

/// ElasticJob uses no shell. It splits the line at spaces, except inside single or double quotes.
fn script(job: &mut Settings) -> Result<Handler, Invalid> {
    const KEY: &str = "props.script.command.line";
    let mut command = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    for c in job.required(KEY)?.chars() {
        match (c, quote) {
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (_, Some(open)) if c == open => quote = None,
            (' ', None) => command.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    command.extend(word);
    if quote.is_some() || command[0].trim().is_empty() {
        return Err(Invalid::new(KEY, "has a quote that is not closed, or no program"));
    }
    if command[0].contains('/') && !command[0].starts_with('/') {
        job.note(KEY, "its path now starts from the folder of the worker's file");
    }
    Ok(Handler::Command { command, user: None, env: Vec::new() })
}

fn http(job: &mut Settings, draft: &mut Draft) -> Result<(), Invalid> {
    const URI: &str = "props.http.uri";
    const METHOD: &str = "props.http.method";
    let url = job.required(URI)?;
    let method = job.required(METHOD)?.to_uppercase();
    if !["http://", "https://"].iter().any(|scheme| url.to_lowercase().starts_with(scheme)) {
        return Err(Invalid::new(URI, "must start with http:// or https://"));
    } else if !METHODS.contains(&method.as_str()) {
        return Err(Invalid::new(METHOD, format!("is not one of {}", METHODS.join(", "))));
    }
    job.note(
        "shardingContext",
        "this header is not sent; a body has its fields, but a GET has none",
    );
    // A different request body could make the service do something else.
    if job.text("props.http.data")?.is_some() && method != "GET" {
        job.note("props.http.data", "the body is Taskbell's payload, so the task arrives paused");
        draft.is_disabled = true;
    }
    let timeout = job.number("props.http.read.timeout.milliseconds")?;
    let timeout = timeout.or(Some(READ_TIMEOUT_MILLISECONDS)).filter(|millis| *millis > 0);
    draft.options.timeout =
        timeout.map(|millis| DurationText(Duration::from_millis(millis.into())));
    draft.handler = Some(Handler::Http { url, method });
    Ok(())
}

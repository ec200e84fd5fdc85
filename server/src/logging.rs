//! Sets up the log on standard error and the export of traces, and formats errors for the log.

mod json;
mod traces;

use std::io::IsTerminal;

use anyhow::anyhow;
use tracing::warn;
use tracing_subscriber::fmt::format::JsonFields;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use self::traces::Traces;

/// Our own messages say what failed and what that means. These libraries would repeat the failure
/// on every retry.
const QUIET_LIBRARIES: &str = "sqlx=error,lapin=off,amq_protocol_tcp=off,zookeeper_client=off,\
                               redis=warn,rustls=warn,hyper_util=warn,reqwest=warn,kube_client=off";

/// Starts logging at `level`, unless `TASKBELL_LOG` overrides it. Spans are exported until the
/// returned value is dropped.
pub fn start(level: &str) -> anyhow::Result<Option<Traces>> {
    let filter = filter(level, &std::env::var("TASKBELL_LOG").unwrap_or_default())?;
    let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = if is_json()? {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{}", json::error_line(panic.to_string()))
        }));
        lines.with_ansi(false).fmt_fields(JsonFields::new()).event_format(json::Flat).boxed()
    } else {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        lines.with_ansi(std::io::stderr().is_terminal() && !plain).with_target(false).boxed()
    };
    let traces = Traces::start();
    let spans = traces.as_ref().ok().and_then(Option::as_ref).map(|traces| {
        let layer = tracing_opentelemetry::layer().with_tracer(traces.tracer());
        layer.with_location(false).with_threads(false).with_tracked_inactivity(false)
    });
    tracing_subscriber::registry().with(lines).with(spans).with(filter).init();
    // A bad tracing setup only logs a warning, since it must not keep tasks from running.
    Ok(traces.inspect_err(|error| warn!("{}; no traces are sent", one_line(error))).ok().flatten())
}

/// Prints the error that ends the process, whatever the log level is.
pub fn log_fatal_error(error: &str) {
    match is_json() {
        Ok(true) => eprintln!("{}", json::error_line(error.to_owned())),
        _ => eprintln!("error: {error}"),
    }
}

fn is_json() -> anyhow::Result<bool> {
    match std::env::var("TASKBELL_LOG_FORMAT").unwrap_or_default().trim().to_lowercase().as_str() {
        "json" => Ok(true),
        "text" | "" => Ok(false),
        other => Err(anyhow!("TASKBELL_LOG_FORMAT: {other:?} is not text or json")),
    }
}

fn filter(level: &str, wanted: &str) -> anyhow::Result<EnvFilter> {
    let mut directives = vec![level, QUIET_LIBRARIES];
    for directive in wanted.split(',').map(str::trim).filter(|text| !text.is_empty()) {
        // `EnvFilter` would read a mistyped level as the name of a module, and silently ignore it.
        if !directive.contains('=')
            && directive.parse::<tracing::level_filters::LevelFilter>().is_err()
        {
            return Err(anyhow!(
                "TASKBELL_LOG: {directive:?} is not off, error, warn, info, debug, trace or \
                 MODULE=LEVEL"
            ));
        }
        directives.push(directive);
    }
    EnvFilter::try_new(directives.join(",")).map_err(|error| anyhow!("TASKBELL_LOG: {error}"))
}

/// Formats an error and its causes on one line. Skips a cause that an outer message already quotes.
pub fn one_line(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let text = cause.to_string().lines().map(str::trim).collect::<Vec<_>>().join(" ");
        if line.is_empty() {
            line = text;
        } else if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taskbell_log_overrides_the_defaults() {
        let directives = filter("info", " WARN, lapin=debug").unwrap().to_string();
        let directives: Vec<_> = directives.split(',').collect();
        assert!(directives.contains(&"warn") && directives.contains(&"lapin=debug"));
        assert!(!directives.contains(&"info") && !directives.contains(&"lapin=off"));
    }

    #[test]
    fn a_mistyped_level_is_refused() {
        assert!(filter("info", "verbose").unwrap_err().to_string().contains("TASKBELL_LOG"));
        assert!(filter("info", "sqlx=loud").is_err());
    }

    #[test]
    fn a_cause_is_printed_once() {
        let error = anyhow!("refused").context("no connection:\n  refused").context("app shop");
        assert_eq!(one_line(&error), "app shop: no connection: refused");
    }
}

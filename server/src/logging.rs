//! The log on standard error, and how an error is put into words.

use std::io::IsTerminal;

use anyhow::anyhow;
use tracing_subscriber::EnvFilter;

/// Our own messages say what failed and what follows; these libraries would repeat it on each retry.
const QUIET_LIBRARIES: &str = "sqlx=error,lapin=off,amq_protocol_tcp=off,zookeeper_client=off,\
                               redis=warn,rustls=warn,hyper_util=warn,reqwest=warn";

pub fn start() -> anyhow::Result<()> {
    let filter = filter(&std::env::var("TASKBELL_LOG").unwrap_or_default())?;
    let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && !plain)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    Ok(())
}

fn filter(wanted: &str) -> anyhow::Result<EnvFilter> {
    let mut directives = vec!["info", QUIET_LIBRARIES];
    for directive in wanted.split(',').map(str::trim).filter(|text| !text.is_empty()) {
        // Alone, a mistyped level would be taken for the name of a module and do nothing.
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

/// An error and its causes on one line, without the causes that an outer message already quotes.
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
    fn what_the_user_asks_for_wins() {
        let directives = filter(" WARN, lapin=debug").unwrap().to_string();
        let directives: Vec<_> = directives.split(',').collect();
        assert!(directives.contains(&"warn") && directives.contains(&"lapin=debug"));
        assert!(!directives.contains(&"info") && !directives.contains(&"lapin=off"));
    }

    #[test]
    fn a_mistyped_level_is_refused() {
        assert!(filter("verbose").unwrap_err().to_string().contains("TASKBELL_LOG"));
        assert!(filter("sqlx=loud").is_err());
    }

    #[test]
    fn a_cause_is_told_once() {
        let error = anyhow!("refused").context("no connection:\n  refused").context("app shop");
        assert_eq!(one_line(&error), "app shop: no connection: refused");
    }
}

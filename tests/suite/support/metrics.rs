//! Reads a process's `/metrics`, and checks that each metric is documented.

use std::collections::HashMap;

use super::api::Api;
use crate::process::Process;
use crate::services::eventually;

/// Values by series, as in `name{label="value"}` without the prefix `taskbell_`.
pub type Scrape = HashMap<String, f64>;

pub async fn scrape(process: &Process) -> Scrape {
    let answer = Api::of(process).await.get("/metrics").await;
    assert_eq!(answer.status, 200);
    assert!(answer.header("content-type").starts_with("application/openmetrics"));
    let text = answer.text;
    assert!(text.ends_with("# EOF\n"), "{text}");
    for family in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.split(' ').next().unwrap();
        let page = include_str!("../../../docs/reference/monitoring.md");
        assert!(page.contains(&format!("| `{name}")), "docs/reference/monitoring.md lacks {name}");
        assert_eq!(text.matches(&format!("# TYPE {name} ")).count(), 1, "{text}");
    }
    let samples = text.lines().filter_map(|line| line.strip_prefix("taskbell_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

/// Waits until the metrics have these values.
pub async fn until(process: &Process, expected: &[(&str, f64)]) -> Scrape {
    eventually(&format!("the metrics have {expected:?}"), async || {
        let has_all =
            |scraped: &Scrape| expected.iter().all(|(key, value)| scraped.get(*key) == Some(value));
        Some(scrape(process).await).filter(has_all)
    })
    .await
}

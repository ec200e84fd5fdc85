//! The Prometheus rules and the Grafana dashboard in `deploy/`, checked by `promtool` and against a
//! server's metrics.

use std::collections::BTreeSet;
use std::process::Command;

use config::{FileFormat, Format};
use serde_json::{Value, json};

use crate::support::metrics::{Scrape, until};
use crate::support::rig::Rig;

const RULES: &str = include_str!("../../../deploy/prometheus-rules.yml");
const RULE_TESTS: &str = include_str!("../../../deploy/prometheus-rules.test.yml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana-dashboard.json");

fn promtool(args: &[&str]) {
    let output = Command::new("promtool")
        .args(args)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy"))
        .output()
        .expect("promtool must be on the PATH; scripts/test installs it");
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}

fn yaml(text: &str) -> Value {
    let table = FileFormat::Yaml.parse(None, text).unwrap();
    config::Value::new(None, table).try_deserialize().unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns each part of `text` that is between `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |rest| rest.split_once(close).unwrap().0)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn rules() -> Vec<Value> {
    items(&yaml(RULES)["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}

fn dashboard() -> Value {
    serde_json::from_str(DASHBOARD).unwrap()
}

struct Query {
    expr: String,
    /// The labels that are read from the result, for a legend, a variable or an annotation.
    shown_labels: Vec<String>,
}

impl Query {
    fn new<'a>(expr: &str, shown_labels: impl IntoIterator<Item = &'a str>) -> Self {
        let shown_labels = shown_labels.into_iter().map(str::to_owned).collect();
        Self { expr: expr.to_owned(), shown_labels }
    }

    fn of_rule(rule: &Value) -> Self {
        let annotations = rule["annotations"].to_string();
        Self::new(text(&rule["expr"]), between(&annotations, "$labels.", " "))
    }

    /// The metrics' names, without the prefix `taskbell_`.
    fn metrics(&self) -> impl Iterator<Item = &str> {
        words(&self.expr).filter_map(|word| word.strip_prefix("taskbell_"))
    }
}

/// The queries of the panels and of the variables.
fn dashboard_queries() -> Vec<Query> {
    let dashboard = dashboard();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<_> = targets
        .map(|target| {
            Query::new(text(&target["expr"]), between(text(&target["legendFormat"]), "{{", "}}"))
        })
        .collect();
    assert_eq!(queries.len(), DASHBOARD.matches(r#""expr""#).count(), "a panel is nested");
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let arguments = between(text(&variable["query"]), "label_values(", ")").next().unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        queries.push(Query::new(selector, [label]));
    }
    queries
}

fn all_queries() -> Vec<Query> {
    rules().iter().map(Query::of_rule).chain(dashboard_queries()).collect()
}

#[test]
fn the_rules_are_valid_and_pass_their_tests() {
    promtool(&["check", "rules", "--lint-fatal", "prometheus-rules.yml"]);
    promtool(&["test", "rules", "prometheus-rules.test.yml"]);
}

#[test]
fn every_alert_has_a_severity_advice_and_a_test_in_which_it_fires() {
    let tests = yaml(RULE_TESTS);
    let firing: Vec<_> = items(&tests["tests"])
        .flat_map(|test| items(&test["promql_expr_test"]))
        .flat_map(|check| items(&check["exp_samples"]))
        .map(|sample| text(&sample["labels"]))
        .collect();
    let rules = rules();
    assert!(!rules.is_empty());
    for rule in &rules {
        let name = text(&rule["alert"]);
        assert!(["critical", "warning"].contains(&text(&rule["labels"]["severity"])), "{name}");
        for annotation in ["summary", "description"] {
            assert_ne!(text(&rule["annotations"][annotation]), "", "{name} has no {annotation}");
        }
        let labels = firing.iter().find(|it| it.contains(&format!(r#"alertname="{name}""#)));
        let labels = labels.unwrap_or_else(|| panic!("{name} fires in no test"));
        for label in Query::of_rule(rule).shown_labels {
            assert!(labels.contains(&format!(" {label}=")), "{name} fires without {label}");
        }
    }
}

#[test]
fn every_dashboard_query_is_valid_promql() {
    let values =
        [("$__rate_interval", "1m"), ("$__range", "6h"), ("$app", "shop"), ("$type", "job")];
    let as_rule = |(index, query): (usize, Query)| {
        let expr = values.iter().fold(query.expr, |expr, (name, value)| expr.replace(name, value));
        assert!(!expr.contains('$'), "{expr} has an unknown variable");
        json!({"record": format!("query_{index}"), "expr": expr})
    };
    let rules: Vec<_> = dashboard_queries().into_iter().enumerate().map(as_rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &json!({"groups": [{"name": "panels", "rules": rules}]})).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()]);
}

#[test]
fn panels_use_the_chosen_data_source_and_do_not_overlap() {
    let dashboard = dashboard();
    let variables = items(&dashboard["templating"]["list"]).map(|it| text(&it["name"]));
    assert_eq!(variables.collect::<Vec<_>>(), ["datasource", "app", "type"]);
    let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
    for panel in items(&dashboard["panels"]) {
        let title = &panel["title"];
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{title} repeats an id");
        assert!(panel["type"] == "row" || panel["datasource"]["uid"] == "${datasource}", "{title}");
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        assert!(x + w <= 24, "{title} is outside the grid");
        let mut area = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
        assert!(area.all(|cell| cells.insert(cell)), "{title} overlaps another panel");
    }
}

/// With the wrong aggregation, a query is correct only while there is one server.
#[test]
fn per_server_counters_are_summed_and_shared_values_are_not() {
    for Query { expr, .. } in all_queries() {
        let mut aggregation = None;
        for word in words(&expr) {
            if ["sum", "max", "min", "avg", "count"].contains(&word) {
                aggregation = Some(word);
            } else if let Some(metric) = word.strip_prefix("taskbell_")
                && let Some(aggregation) = aggregation.take()
                && !["build_info", "broker_up"].contains(&metric)
            {
                let is_counter =
                    ["_total", "_bucket", "_sum", "_count"].iter().any(|it| metric.ends_with(it));
                let is_per_server = is_counter && !metric.starts_with("history_");
                assert_eq!(aggregation, if is_per_server { "sum" } else { "max" }, "{expr}");
            }
        }
    }
}

/// Checks that each of the query's metrics has a series with all the labels that the query uses.
fn assert_is_exported(query: &Query, scraped: &Scrape) {
    let expr = &query.expr;
    let groupings: Vec<_> = between(expr, "by (", ")").chain(between(expr, "on (", ")")).collect();
    for label in &query.shown_labels {
        let is_kept = |grouping: &&str| words(grouping).any(|word| word == label);
        // Prometheus adds `instance` when it scrapes.
        assert!(label == "instance" || groupings.iter().all(is_kept), "{expr} drops {label}");
    }
    let labels = groupings.iter().flat_map(|grouping| words(grouping));
    let labels = labels.chain(query.shown_labels.iter().map(String::as_str));
    let mut required: Vec<_> = labels.map(|label| format!("{label}=")).collect();
    for matcher in between(expr, "{", "}").flat_map(|selector| selector.split(',')).map(str::trim) {
        let label = words(matcher).next().unwrap();
        let is_exact = matcher[label.len()..].starts_with("=\"");
        required.push(if is_exact { matcher.to_owned() } else { format!("{label}=") });
    }
    required.retain(|label| !["instance=", "__name__="].contains(&label.as_str()));

    assert!(query.metrics().next().is_some(), "{expr} uses no metric of Taskbell's");
    for metric in query.metrics() {
        let matches = |series: &String| {
            let mut parts = series.split(['{', ',', '}']);
            parts.next() == Some(metric)
                && required.iter().all(|label| parts.clone().any(|part| part.starts_with(label)))
        };
        assert!(scraped.keys().any(matches), "no {metric} has {required:?}, as {expr} needs");
    }
}

#[tokio::test]
async fn a_server_exports_every_series_and_label_that_the_rules_and_the_dashboard_use() {
    let rig = Rig::mysql().await;
    let (server, _worker) = rig.server_and_worker().await;
    rig.add("good", Value::Null, json!({})).await;
    rig.add("bad", json!({"do": [{"give_up": "bug"}]}), json!({})).await;
    let expected = [
        (r#"history_succeeded_runs_total{app="shop",type="job"}"#, 1.0),
        (r#"history_failed_runs_total{app="shop",type="job"}"#, 1.0),
        (r#"queued_runs{app="shop",type="job"}"#, 0.0),
    ];
    let scraped = until(&server, &expected).await;
    for query in all_queries() {
        assert_is_exported(&query, &scraped);
    }
}

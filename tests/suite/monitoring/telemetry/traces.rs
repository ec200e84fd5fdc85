//! Traces that continue from the code that schedules a task into its handler, and trace ids in
//! logs.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::routing::post;
use nix::sys::signal::Signal;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prost::Message;
use serde_json::{Value, json};
use taskbell::{Declared, Schedule};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::process::{Process, taskbell_with};
use crate::proxy::Proxy;
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::{command_worker, web};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const PRINT: &str = r#"[handlers.job]
    command = ["sh", "-c", 'printf %s "$TRACEPARENT $TRACESTATE"']"#;

/// Starts an OTLP receiver, and a service that answers 422 with the `traceparent` that it received.
async fn receiver(spans: Arc<Mutex<Vec<Span>>>) -> String {
    let export = async move |body: Bytes| {
        for of_service in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
            assert!(format!("{:?}", of_service.resource).contains(r#"StringValue("taskbell")"#));
            spans
                .lock()
                .unwrap()
                .extend(of_service.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    };
    let echo = async |headers: HeaderMap| {
        (axum::http::StatusCode::UNPROCESSABLE_ENTITY, headers["traceparent"].as_bytes().to_vec())
    };
    web::serve(Router::new().route("/v1/traces", post(export)).route("/echo", post(echo))).await
}

/// Calls `work` inside a request's span, as a traced service would. Also returns the span's
/// `traceparent`.
fn in_a_request<T>(work: impl FnOnce() -> T) -> (T, String) {
    let provider = SdkTracerProvider::builder().build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        let request = tracing::info_span!("request");
        let at = request.context().span().span_context().clone();
        (request.in_scope(work), format!("00-{}-{}-01", at.trace_id(), at.span_id()))
    })
}

fn traceparent(trace: &[u8], span: &[u8]) -> String {
    format!("00-{}-{}-01", hex::encode(trace), hex::encode(span))
}

#[tokio::test]
async fn an_attempt_continues_the_requests_trace_and_a_recurring_one_links_to_it() {
    let (rig, spans) = (Rig::new(Engine::Sqlite).await, Arc::default());
    let url = receiver(Arc::clone(&spans)).await;
    let client = rig.client().await;
    let hourly = Schedule::every(std::time::Duration::from_secs(3600));
    let (drafts, request) = in_a_request(|| {
        [
            client
                .schedule_raw("job", (), Schedule::now())
                .id("once")
                .context(json!({"tenant": 7})),
            client.schedule_raw("call", (), Schedule::now()).id("call"),
            client.schedule_raw("job", (), hourly).id("hourly"),
        ]
    });
    for draft in drafts {
        draft.save().await.unwrap();
    }
    let stored = rig.sql("SELECT contextMap FROM Task WHERE id = 'once'").await.concat();
    assert_eq!(stored, json!({"tenant": 7, "traceparent": request}).to_string());

    let handlers = format!("{PRINT}\n[handlers.call]\nurl = '{url}/echo'");
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()), ("NO_PROXY", "127.0.0.1")];
    let (_server, mut worker) =
        (rig.server().await, command_worker::worker_with(&rig, &handlers, &[], &variables).await);
    rig.until("SELECT COUNT(*) FROM TaskHistory", &["3"]).await;
    worker.signal(Signal::SIGTERM);
    assert!(worker.exit().await.success());

    let spans = spans.lock().unwrap().clone();
    assert_eq!(spans.len(), 3, "{spans:?}");
    let seen_by = async |task| {
        let seen = rig.history(task, "output").await.concat();
        let span =
            spans.iter().find(|span| traceparent(&span.trace_id, &span.span_id) == seen.trim());
        span.unwrap_or_else(|| panic!("{task} saw {seen}, which is none of {spans:?}"))
    };
    let (once, call, hourly) =
        (seen_by("once").await, seen_by("call").await, seen_by("hourly").await);
    for (span, name, status) in
        [(once, "job", StatusCode::Unset), (call, "call", StatusCode::Error)]
    {
        assert_eq!(traceparent(&span.trace_id, &span.parent_span_id), request);
        assert_eq!((span.name.as_str(), span.kind()), (name, SpanKind::Consumer));
        assert_eq!(span.status.as_ref().unwrap().code(), status);
    }
    assert!(hourly.parent_span_id.is_empty() && hourly.trace_id != once.trace_id);
    assert_eq!(traceparent(&hourly.links[0].trace_id, &hourly.links[0].span_id), request);
}

#[tokio::test]
async fn tasks_that_a_handler_schedules_continue_its_trace() {
    let rig = Rig::new(Engine::Sqlite).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_TRACED", "1")]));
    let script = json!({"do": [{"child": "a"}, {"spawned_child": "b"}]});
    rig.add("parent", script, json!({"contextMap": {"traceparent": PARENT, "tracestate": "k=v"}}))
        .await;
    let (a, b) = (rig.until_started("a").await.context, rig.until_started("b").await.context);
    let attempt = a["traceparent"].as_str().unwrap();
    assert!(attempt.contains(TRACE) && attempt != PARENT, "{attempt}");
    assert_eq!((&a["tracestate"], &b), (&json!("k=v"), &a));
}

#[tokio::test]
async fn a_declaration_takes_no_trace_and_so_stays_the_same() {
    let rig = Rig::new(Engine::Sqlite).await;
    let client = rig.client().await;
    for expected in [Declared::Created, Declared::Unchanged] {
        let daily = Schedule::cron("@daily", "UTC").unwrap();
        let (draft, _) = in_a_request(|| client.schedule_raw("job", (), daily));
        assert_eq!(draft.declare().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_worker_with_no_exporter_passes_the_trace_on_and_names_it_in_json_logs() {
    let rig = Rig::new(Engine::Sqlite).await;
    let variables = [("TASKBELL_LOG_FORMAT", " JSON"), ("TRACEPARENT", "the worker's own")];
    let handlers = format!("{PRINT}\n[handlers.bad]\ncommand = ['false']\nmax_attempts = 1");
    let (_server, worker) =
        (rig.server().await, command_worker::worker_with(&rig, &handlers, &[], &variables).await);
    let traced = json!({"traceparent": PARENT, "tracestate": "k=v"});
    rig.add("traced", Value::Null, json!({"contextMap": traced})).await;
    rig.add("hourly", Value::Null, json!({"contextMap": traced, "cronString": "@every 1h"})).await;
    rig.add("garbled", Value::Null, json!({"contextMap": {"traceparent": "00-\u{0}"}})).await;
    rig.add("it's\n\"bad\"", Value::Null, json!({"type": "bad", "contextMap": traced})).await;
    let seen = "SELECT taskId, output FROM TaskHistory WHERE type = 'job' ORDER BY taskId";
    rig.until(seen, &["garbled| ", "hourly| ", &format!("traced|{PARENT} k=v")]).await;

    worker.wait_for_log("run failed permanently").await;
    let log = worker.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut failure = lines.into_iter().find(|line| line["level"] == "warn").unwrap();
    failure["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "time": null, "level": "warn", "message": "run failed permanently", "trace_id": TRACE,
        "app": "shop", "task": "it's\n\"bad\"", "round": 0, "shard": 0, "attempt": 1,
        "outcome": "failed", "error": "false exited with status 1",
    });
    assert_eq!(failure, expected);
}

#[tokio::test]
async fn a_handlers_own_json_line_says_which_run_it_is_from() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("dev.db");
    let arguments = ["dev", "--database", file.to_str().unwrap(), "--listen", "127.0.0.1:0"];
    let collector = Proxy::to(&receiver(Arc::default()).await).await;
    collector.cut();
    let variables = [
        ("TASKBELL_LOG_FORMAT", "json"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "200"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ("NO_PROXY", "127.0.0.1"),
    ];
    let dev = Process::start("taskbell", &arguments, &variables);
    dev.wait_for_log("Hello, world").await;
    dev.wait_for_log("cannot export traces").await;
    let log = dev.log();
    let line: Value =
        serde_json::from_str(log.lines().find(|line| line.contains("Hello")).unwrap()).unwrap();
    let fields = ["app", "type", "round", "attempt", "otel.name"].map(|name| line[name].clone());
    assert_eq!(json!(fields), json!(["dev", "demo.greet", 0, 1, null]));
    assert!(line["task"].is_string() && line["trace_id"].as_str().unwrap().len() == 32, "{line}");
}

#[tokio::test]
async fn a_fatal_error_is_json_too_and_an_unknown_format_is_refused() {
    let failed =
        taskbell_with(&["check", "-c", "absent.toml"], &[("TASKBELL_LOG_FORMAT", "json")]).await;
    let line: Value = serde_json::from_str(&failed.stderr).unwrap();
    assert!(line["level"] == "error" && line["message"].to_string().contains("absent.toml"));
    let refused = taskbell_with(&["check"], &[("TASKBELL_LOG_FORMAT", "jsn")]).await;
    assert!(!refused.status.success() && refused.stderr.contains("text or json"), "{refused:?}");
}

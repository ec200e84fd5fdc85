//! Connects `tracing` spans to OpenTelemetry.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, Status, TraceContextExt, TraceFlags, TraceId};
use taskbell_core::limits::{ERROR_CHARS, truncate};
use taskbell_core::rules::Ending;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::TraceRelation;
use crate::TraceContext;

/// Returns the caller's trace context, whether it uses `tracing` or OpenTelemetry's own API.
pub fn current() -> Option<TraceContext> {
    from_otel(&Context::current()).or_else(|| from_otel(&Span::current().context()))
}

/// Returns the span's own context, or `None` if nothing in this process records spans.
pub(super) fn begin(
    span: &Span,
    task_type: &str,
    relation: &TraceRelation,
) -> Option<TraceContext> {
    let parent = match relation {
        TraceRelation::Continues(stored) => {
            Context::new().with_remote_span_context(to_otel(stored)?)
        }
        TraceRelation::Links(_) | TraceRelation::None => Context::new(),
    };
    span.set_parent(parent).ok()?;
    if let TraceRelation::Links(stored) = relation {
        span.add_link(to_otel(stored)?);
    }
    span.record("otel.name", task_type).record("otel.kind", "consumer");
    from_otel(&span.context())
}

pub(super) fn end(span: &Span, ending: &Ending) {
    let Some((outcome, error)) = ending.outcome() else { return };
    span.set_attribute("outcome", outcome.as_str());
    if let Some(error) = error {
        span.set_status(Status::error(truncate(&error, ERROR_CHARS).to_owned()));
    }
}

fn to_otel(stored: &TraceContext) -> Option<SpanContext> {
    let mut parts = stored.traceparent().split('-').skip(1);
    let trace = TraceId::from_hex(parts.next()?).ok()?;
    let span = SpanId::from_hex(parts.next()?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(parts.next()?, 16).ok()?);
    let state = stored.tracestate().and_then(|state| state.parse().ok()).unwrap_or_default();
    Some(SpanContext::new(trace, span, flags & TraceFlags::SAMPLED, true, state))
}

fn from_otel(context: &Context) -> Option<TraceContext> {
    let span = context.span();
    let at = Some(span.span_context()).filter(|at| at.is_valid())?;
    let flags = u8::from(at.is_sampled());
    let traceparent = format!("00-{}-{}-{flags:02x}", at.trace_id(), at.span_id());
    TraceContext::new(&traceparent, Some(&at.trace_state().header()))
}

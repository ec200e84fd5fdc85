//! An attempt's span, and its relation to the trace in which its task was scheduled.

#[cfg(feature = "opentelemetry")]
mod bridge;

use taskbell_backends::store::Claim;
use taskbell_core::rules::Ending;
use tracing::field::Empty;
use tracing::{Span, error_span};

pub(crate) use self::bridge::current;
use crate::TraceContext;

pub(crate) struct AttemptSpan {
    pub span: Span,
    /// The trace that the handler's own calls and tasks continue.
    pub context: Option<TraceContext>,
}

/// How an attempt relates to the trace in its task's `contextMap`.
enum TraceRelation {
    Continues(TraceContext),
    /// A repeating task only links to the trace, which would otherwise never end.
    #[cfg_attr(not(feature = "opentelemetry"), allow(dead_code))]
    Links(TraceContext),
    None,
}

impl AttemptSpan {
    pub fn begin(app: &str, Claim { run, work, .. }: &Claim) -> Self {
        let task_type = run.placement.route.task_type.as_str();
        // Use the error level, so that a log of only warnings still shows which run each is from.
        let span = error_span!(
            "run",
            app,
            task = run.key.task_id,
            "type" = task_type,
            round = run.round,
            shard = run.key.shard,
            attempt = run.attempt,
            trace_id = Empty,
            otel.name = Empty,
            otel.kind = Empty,
        );
        let relation = match TraceContext::of_context_map(&work.context) {
            Some(stored) if work.recurring || run.round > 0 => TraceRelation::Links(stored),
            Some(stored) => TraceRelation::Continues(stored),
            None => TraceRelation::None,
        };
        // A worker that records no spans still passes the trace on.
        let context = match (bridge::begin(&span, task_type, &relation), relation) {
            (None, TraceRelation::Continues(stored)) => Some(stored),
            (own, _) => own,
        };
        span.record("trace_id", context.as_ref().map(TraceContext::trace_id));
        Self { span, context }
    }

    pub fn end(self, ending: &Ending) {
        if self.context.is_some() {
            bridge::end(&self.span, ending);
        }
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod bridge {
    use super::{Ending, Span, TraceContext, TraceRelation};

    pub fn current() -> Option<TraceContext> {
        None
    }

    pub(super) fn begin(_: &Span, _: &str, _: &TraceRelation) -> Option<TraceContext> {
        None
    }

    pub(super) fn end(_: &Span, _: &Ending) {}
}

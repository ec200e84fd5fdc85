//! The span of an attempt, and the trace that leads to it from where its task was scheduled.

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
    /// What the handler's own calls and tasks continue.
    pub context: Option<TraceContext>,
}

/// How an attempt stands to the trace in its task's `contextMap`.
enum Descent {
    Continues(TraceContext),
    /// A task that runs again and again would make a trace that never ends.
    #[cfg_attr(not(feature = "opentelemetry"), allow(dead_code))]
    Links(TraceContext),
    None,
}

impl AttemptSpan {
    pub fn begin(app: &str, Claim { run, work, .. }: &Claim) -> Self {
        let task_type = run.placement.route.task_type.as_str();
        // At this level, a log of warnings alone still says which run each is from.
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
        let descent = match TraceContext::of_context_map(&work.context) {
            Some(stored) if work.recurring || run.round > 0 => Descent::Links(stored),
            Some(stored) => Descent::Continues(stored),
            None => Descent::None,
        };
        // A worker that records no spans still passes the trace on.
        let context = match (bridge::begin(&span, task_type, &descent), descent) {
            (None, Descent::Continues(stored)) => Some(stored),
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
    use super::{Descent, Ending, Span, TraceContext};

    pub fn current() -> Option<TraceContext> {
        None
    }

    pub(super) fn begin(_: &Span, _: &str, _: &Descent) -> Option<TraceContext> {
        None
    }

    pub(super) fn end(_: &Span, _: &Ending) {}
}

//! The execute stage of a run: calls its handler, stops it if necessary, and ends its transaction.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use taskbell_backends::store::{Claim, Store, TakenOver};
use taskbell_core::name::Name;
use taskbell_core::redact::Redactor;
use taskbell_core::rules::{Ending, Report};
use taskbell_core::run::retry::Policy;
use tokio::runtime::Handle;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{Instrument, Span, warn};

use super::announce::Announcer;
use super::commit_guard::LeaseCommitGuard;
use super::finish::Recorded;
use super::logs::LogWriter;
use super::renew::{ActiveLease, CANCEL_AT, DROP_AT};
use super::slots::Slot;
use crate::error::with_causes;
use crate::event::{Events, WorkerEvent};
use crate::handler::cancel::CLEANUP_TIMEOUT;
use crate::handler::{Handler, Hooks};
use crate::trace::AttemptSpan;
use crate::transaction::{AttemptTransaction, CommitError, CommitStatus, StillInUse, disconnected};
use crate::{Client, Context, Outcome, Stop};

const LISTENER_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the user's code on the user's Tokio runtime.
pub(super) struct HandlerRunner {
    pub client: Client,
    pub handlers: BTreeMap<Name, Handler>,
    pub hooks: Arc<Hooks>,
    pub handlers_runtime: Handle,
    /// False if dropping a handler would not stop its work.
    pub drops_cancelled_handlers: bool,
    pub store: Store,
    /// Waits out a database switchover, because a failed checkpoint would end the attempt.
    pub primary: Store,
    pub announcer: Arc<Announcer>,
    pub events: Events,
    /// The handlers that have not stopped yet.
    pub running: TaskTracker,
    pub logs: LogWriter,
}

/// An attempt whose handler has stopped, and whose transaction has committed or rolled back.
pub(super) struct Executed {
    pub cx: Context,
    pub report: Box<Report>,
    /// The latest time at which an unconfirmed COMMIT can take effect.
    pub in_doubt_until: Option<Instant>,
    pub slot: Option<Slot>,
}

impl HandlerRunner {
    /// Returns `None` if the attempt is detached, and is left to another worker.
    pub async fn execute(
        &self,
        claim: Box<Claim>,
        active: &Arc<ActiveLease>,
        mut slot: Option<Slot>,
    ) -> Option<Executed> {
        if let Some(window) = claim.start_window {
            self.store.runs().note_ready(window);
            if window.from > Instant::now().into_std() {
                Box::pin(sleep_until(window.from.into())).await;
            }
        }
        let guard = LeaseCommitGuard::new(active.clone());
        let handler = self.handlers[&claim.work.placement.route.task_type].clone();
        let policy = Policy::of(&claim.work, &handler.options.defaults, claim.run.failures);
        let lease = claim.lease.clone();
        let data = Some(claim.redacted_keys.excerpt(&claim.work.data));
        let redactor =
            Redactor::new(&claim.redacted_keys, [&*claim.work.data, &claim.work.context]);
        active.output.hide_with(&redactor);
        let transaction = AttemptTransaction::new(self.primary.clone(), self.app(), guard.clone());
        if let Some(taken_over) = &claim.taken_over {
            Box::pin(self.resume(taken_over, active)).await;
        }
        let traced = AttemptSpan::begin(self.app(), &claim);
        if let Some(trace) = &traced.context {
            active.trace_id.get_or_init(|| trace.trace_id().to_owned());
        }
        let client = self.client.for_handler(claim.canary.clone(), traced.context.clone());
        let cx =
            Context::new(claim, active.cancel.clone(), active.output.clone(), transaction, client);

        self.events.emit(WorkerEvent::HandlerStarted(&cx.0.claim.run));
        let supervising = self.supervise(handler, &cx, policy, active, traced.span.clone());
        let ending = self.running.track_future(Box::pin(supervising)).await;
        self.events.emit(WorkerEvent::HandlerStopped);
        let ending = cx.0.steps.final_ending(ending?);

        let has_long_log = active.output.end();
        let output = active.output.snapshot().output;
        let result = cx.0.result.lock().unwrap().take();
        let split = cx.0.split.get().cloned();
        let commits = cx.0.commits.load(Relaxed);
        let mut report =
            Box::new(Report { commits, data, output, result, split, ..Report::new(lease, ending) });
        self.end_transaction(&cx, &mut report, policy, &mut slot).await;
        let marked = cx.0.marked.get().filter(|_| report.ending == Ending::Succeeded);
        report.if_unmarked = marked.map(|marked| marked.if_missing(policy));
        redactor.hide_in_ending(&mut report.ending);
        traced.end(&report.ending);
        if has_long_log {
            Box::pin(self.logs.finish(active.lease.token, active.output.clone())).await;
        }
        Some(Executed { cx, report, in_doubt_until: guard.close(), slot })
    }

    /// Restores the state of an attempt that was taken over.
    async fn resume(&self, taken_over: &TakenOver, active: &ActiveLease) {
        if let Some(output) = &taken_over.output {
            self.logs.resume(active.lease.token, &active.output, output).await;
        }
        if taken_over.detached_as.is_some() {
            active.cancel.set_detached();
            // The last worker may have stored a cause of waiting that no longer holds.
            active.output.mark_unsent();
        }
        if let Some(ending) = &taken_over.must_end {
            active.cancel.request_end(ending.clone());
        }
    }

    /// Commits the handler's transaction if the handler succeeded, and rolls it back otherwise. If
    /// that fails, it corrects the report.
    async fn end_transaction(
        &self,
        cx: &Context,
        report: &mut Report,
        policy: Policy,
        slot: &mut Option<Slot>,
    ) {
        let succeeded = report.ending == Ending::Succeeded;
        match cx.0.transaction.close() {
            Ok(Some(transaction)) if succeeded => {
                // Free the slot, because the commit may wait for a user who locks the task's row.
                *slot = None;
                let (lease, result) = (&report.lease, report.result.as_deref());
                let committing =
                    self.store.runs().complete(transaction, lease, result, report.commits);
                match CommitError::check(Box::pin(committing).await) {
                    Ok(()) => {
                        let _ = cx.0.marked.set(CommitStatus::Committed);
                        self.announcer.commits.add();
                    }
                    Err(CommitError::Failed(cause)) => {
                        report.ending = Ending::Failed(cause, policy)
                    }
                    Err(CommitError::Ends(ending)) => report.ending = ending,
                }
            }
            Ok(Some(transaction)) => {
                let was_disconnected = Box::pin(transaction.rollback()).await;
                if was_disconnected && let Ending::Failed(error, _) = &report.ending {
                    report.ending = disconnected(error);
                }
            }
            Err(StillInUse) if succeeded => {
                let error = "the handler returned while something else still held its transaction";
                report.ending = Ending::Failed(error.into(), policy);
            }
            Ok(None) | Err(StillInUse) => {}
        }
    }

    /// Runs the handler until it returns or has been stopped. Returns `None` if it was left.
    async fn supervise(
        &self,
        handler: Handler,
        cx: &Context,
        policy: Policy,
        active: &ActiveLease,
        span: Span,
    ) -> Option<Ending> {
        let cancel = &active.cancel;
        cancel.set_may_detach(handler.options.may_detach);
        let lost = |what| Ending::Lost(format!("the worker could not confirm its {what}"));
        let overdue =
            || Some(active.unconfirmed_at(CANCEL_AT)).filter(|(at, _)| *at <= Instant::now());
        if let Some(reason) = cancel.reason().cloned().or(overdue().map(|(_, what)| lost(what)))
            && cx.0.claim.taken_over.is_none()
        {
            return Some(if reason == Ending::Cancelled { reason } else { Ending::NotStarted });
        }

        let time_left =
            policy.timeout.map_or(Duration::MAX, |limit| limit.saturating_sub(cx.elapsed()));
        let (hooks, cx_for_handler) = (self.hooks.clone(), cx.clone());
        let (window, cancel_late) = (cx.0.claim.start_window, cancel.clone());
        let running = async move {
            // A late start could exceed the rate, so it is checked as late as possible.
            if window.is_some_and(|window| Instant::now().into_std() > window.until) {
                cancel_late.request(Ending::NotStarted);
                return Ok(());
            }
            handler.run(hooks, cx_for_handler).await
        };
        let running = running.instrument(span);
        let mut running = AbortOnDropHandle::new(self.handlers_runtime.spawn(running));
        let ending = |ended| match ended {
            // Detached work may have ended by itself before it could be stopped.
            Ok(outcome) if cancel.is_detached() && !matches!(outcome, Err(Stop::Interrupted)) => {
                ending_of(Ok(outcome), policy)
            }
            ended => match cancel.final_ending(ending_of(ended, policy)) {
                Ending::Interrupted | Ending::Lost(_)
                    if cancel.may_detach() && !cancel.is_detached() =>
                {
                    Ending::NotStarted
                }
                ending => ending,
            },
        };
        tokio::select! {
            biased;
            // Check this first. If the process was frozen, others may have held its lock since.
            what = active.unconfirmed(CANCEL_AT) => cancel.request(lost(what)),
            ended = &mut running => return Some(ending(ended)),
            () = cancel.requested() => {}
            () = sleep(time_left) => cancel.request(Ending::TimedOut(policy)),
        }
        if cancel.is_detached() {
            return tokio::select! {
                biased;
                () = cancel.leaving() => None,
                _ = active.unconfirmed(CANCEL_AT) => None,
                ended = running => Some(ending(ended)),
            };
        }
        if !self.drops_cancelled_handlers {
            return Some(ending(running.await));
        }
        tokio::select! {
            ended = &mut running => return Some(ending(ended)),
            _ = active.unconfirmed(DROP_AT) => {}
            () = sleep(CLEANUP_TIMEOUT) => {}
        }
        running.abort();
        // A handler that blocks its thread stops only at its next await. It keeps its lease until
        // then.
        let ended = match timeout(CLEANUP_TIMEOUT, &mut running).await {
            Ok(ended) => ended,
            Err(_) => {
                let task = cx.task_id();
                warn!(
                    app = self.app(),
                    task, "a cancelled handler blocks its thread; waiting for it"
                );
                running.await
            }
        };
        Some(ending(ended))
    }

    pub async fn call_after_run_listeners(&self, cx: Context, recorded: Recorded) {
        let Some((outcome, error)) = recorded.filter(|_| cx.0.claim.run.phase.is_shard()) else {
            return;
        };
        for listener in &self.hooks.after_run {
            let listener = listener.clone();
            let arguments = (cx.clone(), outcome, error.clone());
            let listening = self.handlers_runtime.spawn(async move { listener(arguments).await });
            let listened = timeout(LISTENER_TIMEOUT, AbortOnDropHandle::new(listening)).await;
            if !matches!(listened, Ok(Ok(()))) {
                warn!(
                    app = self.app(),
                    task = cx.task_id(),
                    "a listener panicked or took too long"
                );
            }
        }
    }

    pub fn app(&self) -> &str {
        self.client.settings.app_name()
    }
}

fn ending_of(ended: Result<Outcome, JoinError>, policy: Policy) -> Ending {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(Ok(())) => Ending::Succeeded,
        Ok(Err(Stop::Retry(error))) => Ending::Failed(with_causes(&error), policy),
        Ok(Err(Stop::GiveUp(error))) => Ending::GaveUp(with_causes(&error)),
        Ok(Err(Stop::Snooze(delay))) => Ending::Snoozed(delay),
        // If it was cancelled, the reason for the cancellation replaces this ending.
        Ok(Err(Stop::Interrupted)) => {
            Ending::Failed("the handler said it was interrupted, but it was not".into(), policy)
        }
        // If it was suspended, that replaces this ending.
        Ok(Err(Stop::Suspended)) => {
            Ending::Failed("the handler said it was suspended, but it was not".into(), policy)
        }
        Err(Ok(panic)) => Ending::Failed(format!("panicked: {}", message_of(&*panic)), policy),
        Err(Err(_dropped)) => Ending::Interrupted,
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("with no message")
}

//! One claimed run: its mutex, its handler, and its report.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::lock::Held;
use taskbell_backends::store::{Claim, Committed};
use taskbell_core::rules::{Ending, Report};
use taskbell_core::run::history::excerpt;
use taskbell_core::run::retry::Policy;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span, warn};

use super::claim::sweep::TIMEOUT;
use super::commit_guard::Guard;
use super::lock::Blocked;
use super::recorder::Sign;
use super::renew::{Holding, Kept, Term};
use super::runtime::Crew;
use super::slots::Slot;
use crate::handler::Handler;
use crate::remote::Fate;
use crate::trace::AttemptSpan;
use crate::transaction::{Lender, Refusal, StillLent};
use crate::{Context, Outcome, Stop};

/// How long a cancelled handler has to clean up.
pub(crate) const DROP_AFTER: Duration = Duration::from_secs(2);
/// The shares of a lease or lock that may pass unconfirmed before the handler is cancelled, and
/// before it is dropped. Both come before another worker can take over.
pub(crate) const CANCEL_AT: f64 = 0.75;
const DROP_AT: f64 = 0.95;

/// A mutex is kept until the run's end is recorded, unless that takes as long as this, as it does
/// while a user holds the task's row. The handler has stopped by then.
const KEEP_MUTEX_FOR: Duration = Duration::from_secs(1);
const LISTENER_TIMEOUT: Duration = Duration::from_secs(10);

/// `claimed` is when the claim was sent.
pub(crate) async fn run(crew: Arc<Crew>, mut claim: Box<Claim>, claimed: Instant, slot: Slot) {
    let Some(mutex) = claim.work.placement.mutex.clone() else {
        return carry_out(crew, claim, claimed, None, Some(slot)).await;
    };
    // A future is as large as its largest branch, so the branches that few runs take are boxed.
    Box::pin(async move {
        let blocked = match crew.mutexes.take_for(&crew, &mut claim.lease, &mutex).await {
            Ok((sent, lock)) => return carry_out(crew, claim, sent, Some(lock), Some(slot)).await,
            Err(blocked) => blocked,
        };
        let _kept = crew.keeper.keep(claim.lease.clone(), claimed, None);
        crew.finisher.record(Report::new(claim.lease, Ending::Blocked), Some(slot)).await;
        // Otherwise the free lock would wake this run again at once.
        if blocked == Blocked::ByLock {
            crew.mutexes.hand_on(&mutex);
        }
        if claim.is_limited {
            crew.limit_freed.notify_one();
        }
    })
    .await;
}

/// Goes on with a run that has its lock, if it needs one.
pub(crate) async fn carry_out(
    crew: Arc<Crew>,
    claim: Box<Claim>,
    confirmed: Instant,
    lock: Option<(Held, Term)>,
    slot: Option<Slot>,
) {
    let (is_limited, held) = (claim.is_limited, lock.as_ref().map(|(held, _)| held.clone()));
    let handled = handle(&crew, claim, confirmed, lock, slot).await;
    if let Some(Fate::Abandoned) = handled.cx.0.fate.get() {
        return held.iter().for_each(|held| crew.mutexes.forget(held));
    }
    let (cx, ending) = match held {
        None => handled.record(&crew).await,
        Some(held) => Box::pin(handled.record_and_release(&crew, held)).await,
    };
    if is_limited {
        crew.limit_freed.notify_one();
    }
    if let Some(Fate::Awaited(recorded)) = cx.0.fate.get() {
        recorded.cancel();
    }
    tell_listeners(&crew, cx, &ending).await;
}

/// An attempt whose handler has stopped, and whose transaction has committed or rolled back.
struct Handled<'a> {
    cx: Context,
    report: Box<Report>,
    is_recorded: bool,
    /// Until when a COMMIT that was not confirmed can take effect.
    in_doubt_until: Option<Instant>,
    slot: Option<Slot>,
    _kept: Kept<'a>,
}

impl Handled<'_> {
    async fn record(self, crew: &Crew) -> (Context, Ending) {
        let ending = self.report.ending.clone();
        if !self.is_recorded {
            crew.finisher.record(*self.report, self.slot).await;
        }
        (self.cx, ending)
    }

    async fn record_and_release(self, crew: &Crew, held: Held) -> (Context, Ending) {
        let (is_awaited, began) = (self.cx.0.claim.is_awaited, Instant::now());
        let waking = async { crew.mutexes.wake_early(crew, is_awaited.then_some(&held)?).await };
        let keep_until = self.in_doubt_until.unwrap_or(began).max(began + KEEP_MUTEX_FOR);
        let lease = self.report.lease.clone();
        let mut recording = pin!(self.record(crew));
        let releasing = async {
            let recorded = timeout_at(keep_until, &mut recording).await;
            match recorded {
                Ok(_) => crew.mutexes.release(&held).await,
                Err(_) => crew.mutexes.release_early(crew, &lease, &held).await,
            }
            recorded
        };
        let (recorded, woken) = tokio::join!(releasing, waking);
        // After a long wait, a sweep may have found the woken run and parked it again.
        if woken.is_none() || began.elapsed() >= TIMEOUT {
            crew.mutexes.hand_on(&held.mutex);
        }
        woken.into_iter().for_each(|applied| crew.announce(applied));
        match recorded {
            Ok(recorded) => recorded,
            Err(_) => recording.await,
        }
    }
}

async fn handle(
    crew: &Crew,
    claim: Box<Claim>,
    confirmed: Instant,
    lock: Option<(Held, Term)>,
    mut slot: Option<Slot>,
) -> Handled<'_> {
    let has_lock = lock.is_some();
    let kept = crew.keeper.keep(claim.lease.clone(), confirmed, lock);
    let guard = Guard::new(kept.holding.clone(), has_lock);
    let handler = crew.handlers[&claim.work.placement.route.task_type].clone();
    let policy = Policy::of(&claim.work, handler.options.defaults);
    let (lease, data) = (claim.lease.clone(), Some(excerpt(&claim.work.data)));
    let lender = Lender::new(crew.store.clone(), crew.app(), guard.clone());
    let Holding { cancel, journal, trace_id, .. } = &*kept.holding;
    if let Some(output) =
        claim.taken_over.as_ref().and_then(|taken_over| taken_over.output.as_ref())
    {
        journal.continue_from(output);
    }
    let traced = AttemptSpan::begin(crew.app(), &claim);
    if let Some(trace) = &traced.context {
        trace_id.get_or_init(|| trace.trace_id().to_owned());
    }
    let client = crew.client.for_handler(claim.canary.clone(), traced.context.clone());
    let cx = Context::new(claim, cancel.clone(), journal.clone(), lender, client);

    crew.show(Sign::HandlerStarted(&cx.0.claim.run));
    let supervising = supervise(crew, handler, &cx, policy, &kept.holding, traced.span.clone());
    let ending = crew.executing.track_future(Box::pin(supervising)).await;
    crew.show(Sign::HandlerStopped);
    let (output, result) = (journal.bulletin().output, cx.0.result.lock().unwrap().take());
    let mut report =
        Box::new(Report { lease, ending, data, output, result, split: cx.0.split.get().cloned() });
    let mut is_recorded = false;
    let succeeded = report.ending == Ending::Succeeded;
    match cx.0.lender.recall() {
        Ok(Some(transaction)) if succeeded => {
            // The commit may have to wait for a user who holds the task's row.
            slot = None;
            match Refusal::of(Box::pin(crew.store.runs().complete(transaction, &report)).await) {
                Ok(applied) => {
                    // The handler may have scheduled something in it.
                    crew.announce(Committed { due_in: Some(Duration::ZERO), ..applied });
                    is_recorded = true;
                }
                Err(Refusal::Failed(cause)) => report.ending = Ending::Failed(cause, policy),
                Err(Refusal::Ends(ending)) => report.ending = ending,
            }
        }
        Ok(Some(transaction)) => {
            let was_cut_off = Box::pin(transaction.rollback()).await;
            if was_cut_off && let Ending::Failed(error, _) = &report.ending {
                report.ending =
                    Ending::Disconnected(format!("its transaction lost its connection: {error}"));
            }
        }
        Err(StillLent) if succeeded => {
            let error = "the handler returned while something else still held its transaction";
            report.ending = Ending::Failed(error.into(), policy);
        }
        Ok(None) | Err(StillLent) => {}
    }
    traced.end(&report.ending);
    Handled { cx, report, is_recorded, in_doubt_until: guard.close(), slot, _kept: kept }
}

async fn tell_listeners(crew: &Crew, cx: Context, ending: &Ending) {
    let is_shard = cx.0.claim.run.step.is_shard();
    for listener in crew.hooks.after_run.iter().filter(|_| is_shard) {
        let Some((outcome, error)) = ending.outcome() else { return };
        let (listener, told) = (listener.clone(), (cx.clone(), outcome, error));
        let listening = crew.handlers_runtime.spawn(async move { listener(told).await });
        if !matches!(timeout(LISTENER_TIMEOUT, AbortOnDropHandle::new(listening)).await, Ok(Ok(())))
        {
            warn!(app = crew.app(), task = cx.task_id(), "a listener panicked or took too long");
        }
    }
}

/// Runs the handler until it ends or has been stopped.
async fn supervise(
    crew: &Crew,
    handler: Handler,
    cx: &Context,
    policy: Policy,
    holding: &Holding,
    span: Span,
) -> Ending {
    let cancel = &holding.cancel;
    let lost = |what| Ending::Lost(format!("the worker could not confirm its {what}"));
    let overdue =
        || Some(holding.unconfirmed_at(CANCEL_AT)).filter(|(at, _)| *at <= Instant::now());
    if let Some(reason) = cancel.reason().cloned().or(overdue().map(|(_, what)| lost(what)))
        && cx.0.claim.taken_over.is_none()
    {
        return if reason == Ending::Cancelled { reason } else { Ending::NotStarted };
    }

    let time_left = policy.timeout.map_or(Duration::MAX, |it| it.saturating_sub(cx.elapsed()));
    let running = handler.run(crew.hooks.clone(), cx.clone()).instrument(span);
    let mut running = AbortOnDropHandle::new(crew.handlers_runtime.spawn(running));
    tokio::select! {
        biased;
        // First, for a process that was frozen: its lock may have had other holders since.
        what = holding.unconfirmed(CANCEL_AT) => cancel.fire(lost(what)),
        ended = &mut running => return cancel.verdict(ending_of(ended, policy)),
        () = cancel.fired() => {}
        () = sleep(time_left) => cancel.fire(Ending::TimedOut(policy)),
    }
    if crew.stands_in {
        // Dropping it would not stop the remote handler.
        return cancel.verdict(ending_of(running.await, policy));
    }
    tokio::select! {
        ended = &mut running => return cancel.verdict(ending_of(ended, policy)),
        _ = holding.unconfirmed(DROP_AT) => {}
        () = sleep(DROP_AFTER) => {}
    }
    running.abort();
    // A handler that blocks its thread stops only at its next await, and keeps its lease till then.
    let ended = match timeout(DROP_AFTER, &mut running).await {
        Ok(ended) => ended,
        Err(_) => {
            let (app, task) = (crew.app(), cx.task_id());
            warn!(app, task, "a cancelled handler blocks its thread; waiting for it");
            running.await
        }
    };
    cancel.verdict(ending_of(ended, policy))
}

fn ending_of(ended: Result<Outcome, JoinError>, policy: Policy) -> Ending {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(Ok(())) => Ending::Succeeded,
        Ok(Err(Stop::Retry(error))) => Ending::Failed(format!("{error:#}"), policy),
        Ok(Err(Stop::GiveUp(error))) => Ending::GaveUp(format!("{error:#}")),
        Ok(Err(Stop::Snooze(delay))) => Ending::Snoozed(delay),
        // Had it been cancelled, the reason would replace this.
        Ok(Err(Stop::Interrupted)) => {
            Ending::Failed("the handler said it was interrupted, but it was not".into(), policy)
        }
        Err(Ok(panic)) => Ending::Failed(format!("panicked: {}", message_of(&*panic)), policy),
        Err(Err(_dropped)) => Ending::Interrupted,
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("with no message")
}

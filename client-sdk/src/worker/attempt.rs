//! One claimed run: its mutex, its handler, and its report.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::lock::Held;
use taskbell_backends::store::{Claim, Completion, RunTransaction};
use taskbell_core::history::excerpt;
use taskbell_core::name::Name;
use taskbell_core::retry::Policy;
use taskbell_core::rules::{Ending, Report};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

use super::crew::Crew;
use super::keeper::{Holding, Term};
use crate::handler::Handler;
use crate::transaction::{Lender, StillLent};
use crate::{Context, Outcome, Stop};

/// How long a cancelled handler has to clean up.
pub(super) const DROP_AFTER: Duration = Duration::from_secs(2);
/// The shares of a lease or lock that may pass unconfirmed before the handler is cancelled, and
/// before it is dropped. Both come before another worker can take over.
const CANCEL_AT: f64 = 0.75;
const DROP_AT: f64 = 0.95;

/// `claimed` is when the claim was sent.
pub(super) async fn run(
    crew: Arc<Crew>,
    claim: Claim,
    claimed: Instant,
    slot: OwnedSemaphorePermit,
) {
    match claim.work.placement.mutex.clone() {
        None => handle(&crew, claim, claimed, None, slot).await,
        Some(mutex) => {
            handle_under(&mutex, &crew, claim, claimed, slot).await;
            crew.mutexes.hand_on(&mutex);
        }
    }
}

async fn handle_under(
    mutex: &Name,
    crew: &Crew,
    mut claim: Claim,
    claimed: Instant,
    slot: OwnedSemaphorePermit,
) {
    if let Some((held, term)) = crew.mutexes.take(mutex).await {
        let sent = Instant::now();
        if let Ok(Some(lease)) = crew.store.refence(&claim.lease, crew.lease()).await {
            claim.lease = lease;
            handle(crew, claim, sent, Some((held.clone(), term)), slot).await;
            return crew.mutexes.release(&held).await;
        }
        crew.mutexes.release(&held).await;
    }
    let _kept = crew.keeper.keep(claim.lease.clone(), claimed, None);
    let report = Report { lease: claim.lease, ending: Ending::Blocked, data: None, output: None };
    crew.finisher.record(report, Some(slot)).await;
}

async fn handle(
    crew: &Crew,
    claim: Claim,
    confirmed: Instant,
    lock: Option<(Held, Term)>,
    slot: OwnedSemaphorePermit,
) {
    let kept = crew.keeper.keep(claim.lease.clone(), confirmed, lock);
    let handler = crew.handlers[&claim.work.placement.route.task_type].clone();
    let policy = Policy::of(&claim.work, handler.defaults);
    let (lease, data) = (claim.lease.clone(), Some(excerpt(&claim.work.data)));
    let lender = Lender::new(crew.store.clone(), crew.app());
    let cx = Context::new(claim, kept.holding.cancel.clone(), lender, crew.client.clone());

    let ending = supervise(crew, handler, &cx, policy, &kept.holding).await;
    let output = cx.0.output.lock().unwrap().take();
    let mut report = Report { lease, ending, data, output };
    let succeeded = report.ending == Ending::Succeeded;
    match cx.0.lender.recall() {
        Ok(Some(transaction)) if succeeded => {
            match commit(crew, transaction, &report, policy).await {
                Ok(()) => return,
                Err(ending) => report.ending = ending,
            }
        }
        Ok(Some(transaction)) => {
            let was_cut_off = transaction.rollback().await;
            if was_cut_off && let Ending::Failed(error, _) = &report.ending {
                report.ending =
                    Ending::Lost(format!("its transaction lost its connection: {error}"));
            }
        }
        Err(StillLent) if succeeded => {
            let error = "the handler returned while something else still held its transaction";
            report.ending = Ending::Failed(error.into(), policy);
        }
        Ok(None) | Err(StillLent) => {}
    }
    crew.finisher.record(report, Some(slot)).await;
}

/// Runs the handler until it ends or has been stopped.
async fn supervise(
    crew: &Crew,
    handler: Handler,
    cx: &Context,
    policy: Policy,
    holding: &Holding,
) -> Ending {
    let cancel = &holding.cancel;
    let lost = |what| Ending::Lost(format!("the worker could not confirm its {what}"));
    let overdue =
        || Some(holding.unconfirmed_at(CANCEL_AT)).filter(|(at, _)| *at <= Instant::now());
    if let Some(reason) = cancel.reason().cloned().or(overdue().map(|(_, what)| lost(what))) {
        return reason;
    }

    let (task, round, attempt) = (cx.task_id(), cx.round(), cx.attempt());
    let span = info_span!("run", task, round, shard = cx.shard().index, attempt);
    let running = handler.run(cx.clone()).instrument(span);
    let mut running = AbortOnDropHandle::new(crew.handlers_runtime.spawn(running));
    tokio::select! {
        biased;
        // First, for a process that was frozen: its lock may have had other holders since.
        what = holding.unconfirmed(CANCEL_AT) => cancel.fire(lost(what)),
        ended = &mut running => return cancel.verdict(ending_of(ended, policy)),
        () = cancel.fired() => {}
        () = sleep(policy.timeout.unwrap_or(Duration::MAX)) => cancel.fire(Ending::TimedOut(policy)),
    }
    tokio::select! {
        ended = &mut running => return cancel.verdict(ending_of(ended, policy)),
        _ = holding.unconfirmed(DROP_AT) => {}
        () = sleep(DROP_AFTER) => {}
    }
    running.abort();
    // A handler that blocks its thread stops only at its next await, and keeps its lease till then.
    let ended = match tokio::time::timeout(DROP_AFTER, &mut running).await {
        Ok(ended) => ended,
        Err(_) => {
            warn!(app = crew.app(), task, "a cancelled handler blocks its thread; waiting for it");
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

/// Completes the run in the handler's transaction, or says how it ended instead.
async fn commit(
    crew: &Crew,
    transaction: RunTransaction,
    report: &Report,
    policy: Policy,
) -> Result<(), Ending> {
    match crew.store.complete(transaction, report).await {
        Ok(Completion::Committed(mut applied)) => {
            // The handler may have scheduled something in it.
            applied.due_in = Some(Duration::ZERO);
            crew.announce(applied);
            Ok(())
        }
        Ok(Completion::LeaseLost) => {
            Err(Ending::Lost("its lease ran out before it committed".into()))
        }
        Ok(Completion::Orphaned) => Err(Ending::Cancelled),
        Ok(Completion::Broken) => {
            let error = "the run's transaction ended early, by a deadlock, a COMMIT or a ROLLBACK";
            Err(Ending::Failed(error.into(), policy))
        }
        // If it did commit, the run is gone and this report changes nothing.
        Err(error) => Err(Ending::Lost(format!("its commit was not confirmed: {error}"))),
    }
}

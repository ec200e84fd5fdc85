//! Checks that the live workers agree with each other and with this configuration.

use std::collections::BTreeSet;
use std::time::Duration;

use taskbell_backends::lock::{self, Connectivity, Inspection, LockError, LockKind, LockStatus};
use taskbell_backends::store::{Queue, Store, StoreError};
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::worker::Registration;

use super::context::{AppContext, CHECK_DATABASE, DOCTOR_CANARY};
use super::result::{CheckResult, with_timeout};
use super::services::lock_scope;

const CHECK: &str = "workers";
const MAX_NAMED: usize = 3;
const MAX_LOCK_WAIT: Duration = Duration::from_secs(30);

pub async fn check(context: &AppContext<'_>, store: &Store) -> CheckResult {
    let reading = async {
        Ok::<_, StoreError>((store.controls().snapshot().await?, store.queues().list().await?.0))
    };
    let service = with_timeout(context.timeout, inspect(context)).await.ok();
    let service = service.map(|found| found.map(|inspection| inspection.id));
    match reading.await {
        Ok((snapshot, queues)) => compare_workers(context, &snapshot, &queues, service),
        Err(error) => {
            CheckResult::failed(CHECK, error, format!("{CHECK_DATABASE}; see the grants"))
        }
    }
}

/// The extra time that a ping may need because the lock service is new or has lost its state.
pub async fn lock_wait(context: &AppContext<'_>) -> Duration {
    let found = with_timeout(context.timeout, inspect(context)).await.ok().flatten();
    found.map_or(Duration::ZERO, |inspection| inspection.wait.min(MAX_LOCK_WAIT))
}

async fn inspect(context: &AppContext<'_>) -> Result<Option<Inspection>, LockError> {
    let Some(url) = &context.config.lock_url else { return Ok(None) };
    lock::open(url, lock_scope(context.config, context.timeout))?.inspect().await
}

/// Describes two workers that use different lock services, or one that has detected this and
/// refuses to lock.
fn lock_mismatch(live: &[(&Registration, LockStatus)]) -> Option<String> {
    if let Some((worker, _)) = live.iter().find(|(_, it)| it.connectivity == Connectivity::Refused)
    {
        return Some(format!(
            "{} uses another lock service than its peers, so it takes no locks",
            worker.id
        ));
    }
    let place = |(worker, status): &(&Registration, LockStatus)| {
        format!("`{}` in the namespace `{}`", status.kind, worker.namespace)
    };
    let first = live.first()?;
    let difference = match live.iter().find(|other| place(other) != place(first)) {
        Some(other) => {
            format!(
                "{} locks with {} and {} with {}",
                first.0.id,
                place(first),
                other.0.id,
                place(other)
            )
        }
        None => {
            let mut ids =
                live.iter().filter_map(|(it, status)| Some((&it.id, status.confirmed_id()?)));
            let (one, service) = ids.next()?;
            let (other, _) = ids.find(|(_, id)| *id != service)?;
            format!("{one} and {other} use different lock services")
        }
    };
    Some(format!("{difference}, so a mutex does not keep them apart across apps"))
}

/// `service` is the id stored in this configuration's lock service, or `None` if the query failed.
fn compare_workers(
    AppContext { config, name, .. }: &AppContext,
    snapshot: &Snapshot,
    queues: &[Queue],
    service: Option<Option<String>>,
) -> CheckResult {
    let live =
        snapshot.workers.iter().filter(|worker| worker.is_alive).map(|worker| &worker.registration);
    let is_doctor_worker =
        |worker: &Registration| worker.canary.as_ref().map(Name::as_str) == Some(DOCTOR_CANARY);
    let live = live.filter(|worker| !is_doctor_worker(worker));
    let live: Vec<_> = live.map(|worker| (worker, LockStatus::parse(&worker.lock_kind))).collect();
    if live.is_empty() {
        let remedy = "start `taskbell worker`, or the app's own program";
        return CheckResult::warning(CHECK, "none is alive, so the app's tasks wait", remedy);
    }
    if let Some(message) = lock_mismatch(&live) {
        let remedy = "stop them all, and start them with one lock_url and namespace";
        return CheckResult::failed(CHECK, message, remedy);
    }

    let lock_kind = LockKind::of(config.lock_url.as_ref()).map_or("", LockKind::as_str);
    let remedy = "give servers and workers the same";
    let broker = |is_set| if is_set { "a broker" } else { "none" };
    for (worker, locks) in &live {
        for (setting, ours, theirs) in [
            ("namespace", &*config.namespace, &*worker.namespace),
            ("lock_url", lock_kind, &locks.kind),
            ("broker_url", broker(config.broker_url.is_some()), broker(worker.app.is_some())),
            ("app", name, worker.app.as_deref().unwrap_or(name)),
        ] {
            if ours != theirs {
                let message =
                    format!("{setting} is `{ours}` here, but `{theirs}` on {}", worker.id);
                return CheckResult::warning(CHECK, message, remedy);
            }
        }
        if locks.connectivity == Connectivity::Unreachable {
            let message = format!("{} cannot reach its lock service", worker.id);
            return CheckResult::warning(CHECK, message, "check its lock_url, and read its log");
        }
        if service.as_ref().is_some_and(|ours| ours.as_deref() != locks.confirmed_id()) {
            let message = format!("lock_url names another lock service here than on {}", worker.id);
            return CheckResult::warning(CHECK, message, remedy);
        }
    }

    let unserved = queues.iter().filter(|queue| !snapshot.is_served(&queue.route));
    let unserved: BTreeSet<_> = unserved.map(|queue| queue.route.to_string()).collect();
    if unserved.is_empty() {
        return CheckResult::ok(CHECK, format!("{} alive, with the same settings", live.len()));
    }
    let named = unserved.iter().take(MAX_NAMED).cloned().collect::<Vec<_>>().join(", ");
    let more = if unserved.len() > MAX_NAMED { " and more" } else { "" };
    let remedy = "start a worker that has the handler, or correct the rows";
    CheckResult::warning(CHECK, format!("runs are queued, but none serves {named}{more}"), remedy)
}

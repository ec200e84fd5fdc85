//! Whether the live workers agree with each other and with this configuration.

use std::collections::BTreeSet;
use std::time::Duration;

use taskbell_backends::lock::{
    self, Contact, Inspection, LockError, LockKind, LockScope, LockStatus,
};
use taskbell_backends::store::{Queue, Store, StoreError};
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::worker::Registration;

use super::app::{CHECK_DATABASE, Patient};
use super::finding::{Finding, within};
use super::ping;

const CHECK: &str = "workers";
const MAX_NAMED: usize = 3;
const MAX_LOCK_WAIT: Duration = Duration::from_secs(30);

pub async fn check(patient: &Patient<'_>, store: &Store) -> Finding {
    let reading = async {
        Ok::<_, StoreError>((store.controls().snapshot().await?, store.queues().list().await?.0))
    };
    let service = within(patient.patience, inspect(patient)).await.ok();
    let service = service.map(|found| found.map(|it| it.id));
    match reading.await {
        Ok((snapshot, queues)) => judge(patient, &snapshot, &queues, service),
        Err(error) => Finding::failed(CHECK, error, format!("{CHECK_DATABASE}; see the grants")),
    }
}

/// How much longer a ping may take, because the lock service is new or has lost state.
pub async fn lock_wait(patient: &Patient<'_>) -> Duration {
    let found = within(patient.patience, inspect(patient)).await.ok().flatten();
    found.map_or(Duration::ZERO, |it| it.wait.min(MAX_LOCK_WAIT))
}

async fn inspect(patient: &Patient<'_>) -> Result<Option<Inspection>, LockError> {
    let Some(url) = &patient.config.lock_url else { return Ok(None) };
    // A call gets a third of the time to live.
    let (namespace, ttl) = (patient.config.namespace.clone(), 3 * patient.patience);
    lock::open(url, LockScope { namespace, app: "doctor".into(), ttl })?.inspect().await
}

/// Two workers that lock in different places, or one that has found that it would.
fn split(live: &[(&Registration, LockStatus)]) -> Option<String> {
    if let Some((worker, _)) = live.iter().find(|(_, it)| it.contact == Contact::Refused) {
        return Some(format!(
            "{} uses another lock service than its peers, so it takes no locks",
            worker.id
        ));
    }
    let place = |(worker, status): &(&Registration, LockStatus)| {
        format!("`{}` in the namespace `{}`", status.kind, worker.namespace)
    };
    let first = live.first()?;
    let difference = match live.iter().find(|it| place(it) != place(first)) {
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

/// `service` is the id in this configuration's lock service, if that could be asked.
fn judge(
    Patient { config, name, .. }: &Patient,
    snapshot: &Snapshot,
    queues: &[Queue],
    service: Option<Option<String>>,
) -> Finding {
    let live = snapshot.workers.iter().filter(|it| it.is_alive).map(|it| &it.registration);
    let is_a_doctors =
        |it: &Registration| it.canary.as_ref().map(Name::as_str) == Some(ping::VERSION);
    let live = live.filter(|it| !is_a_doctors(it));
    let live: Vec<_> = live.map(|it| (it, LockStatus::parse(&it.lock_kind))).collect();
    if live.is_empty() {
        let remedy = "start `taskbell worker`, or the app's own program";
        return Finding::warning(CHECK, "none is alive, so the app's tasks wait", remedy);
    }
    if let Some(message) = split(&live) {
        let remedy = "stop them all, and start them with one lock_url and namespace";
        return Finding::failed(CHECK, message, remedy);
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
                return Finding::warning(CHECK, message, remedy);
            }
        }
        if locks.contact == Contact::Unreachable {
            let message = format!("{} cannot reach its lock service", worker.id);
            return Finding::warning(CHECK, message, "check its lock_url, and read its log");
        }
        if service.as_ref().is_some_and(|ours| ours.as_deref() != locks.confirmed_id()) {
            let message = format!("lock_url names another lock service here than on {}", worker.id);
            return Finding::warning(CHECK, message, remedy);
        }
    }

    let unserved = queues.iter().filter(|queue| !snapshot.is_served(&queue.route));
    let unserved: BTreeSet<_> = unserved.map(|queue| queue.route.to_string()).collect();
    if unserved.is_empty() {
        return Finding::ok(CHECK, format!("{} alive, with the same settings", live.len()));
    }
    let named = unserved.iter().take(MAX_NAMED).cloned().collect::<Vec<_>>().join(", ");
    let more = if unserved.len() > MAX_NAMED { " and more" } else { "" };
    let remedy = "start a worker that has the handler, or correct the rows";
    Finding::warning(CHECK, format!("runs are queued, but none serves {named}{more}"), remedy)
}

//! Whether the live workers agree with each other and with this configuration.

use std::collections::BTreeSet;

use taskbell_backends::store::{Queue, Store, StoreError};
use taskbell_core::name::Name;
use taskbell_core::scene::Scene;
use taskbell_core::worker::Registration;

use super::app::{CHECK_DATABASE, Patient};
use super::finding::Finding;
use super::ping;

const CHECK: &str = "workers";
const MOST_NAMED: usize = 3;

pub async fn check(patient: &Patient<'_>, store: &Store) -> Finding {
    let reading = async { Ok::<_, StoreError>((store.scene().await?, store.queues().await?.0)) };
    match reading.await {
        Ok((scene, queues)) => judge(patient, &scene, &queues),
        Err(error) => Finding::failed(CHECK, error, format!("{CHECK_DATABASE}; see the grants")),
    }
}

fn judge(Patient { config, name, app, .. }: &Patient, scene: &Scene, queues: &[Queue]) -> Finding {
    let live = scene.workers.iter().filter(|it| it.is_alive).map(|it| &it.registration);
    let is_a_doctors =
        |it: &Registration| it.canary.as_ref().map(Name::as_str) == Some(ping::VERSION);
    let live: Vec<_> = live.filter(|it| !is_a_doctors(it)).collect();
    let Some(first) = live.first() else {
        let remedy = "start `taskbell worker`, or the app's own program";
        return Finding::warning(CHECK, "none is alive, so the app's tasks wait", remedy);
    };

    let locks =
        |it: &Registration| format!("`{}` in the namespace `{}`", it.lock_kind, it.namespace);
    if let Some(other) = live.iter().find(|it| locks(it) != locks(first)) {
        return Finding::failed(
            CHECK,
            format!(
                "{} locks with {} and {} with {}, so a mutex does not keep them apart",
                first.id,
                locks(first),
                other.id,
                locks(other),
            ),
            "stop them all, and start them with one lock_url and namespace",
        );
    }
    let lock_place = config.settings(name, app).lock_place().unwrap_or_default();
    let broker = |is_set| if is_set { "a broker" } else { "none" };
    for worker in &live {
        for (setting, ours, theirs) in [
            ("namespace", &*config.namespace, &*worker.namespace),
            ("lock_url", &lock_place, &worker.lock_kind),
            ("broker_url", broker(config.broker_url.is_some()), broker(worker.app.is_some())),
            ("app", name, worker.app.as_deref().unwrap_or(name)),
        ] {
            if ours != theirs {
                let message =
                    format!("{setting} is `{ours}` here, but `{theirs}` on {}", worker.id);
                return Finding::warning(CHECK, message, "give servers and workers the same");
            }
        }
    }

    let unserved = queues.iter().filter(|queue| !scene.is_served(&queue.route));
    let unserved: BTreeSet<_> = unserved.map(|queue| queue.route.to_string()).collect();
    if unserved.is_empty() {
        return Finding::ok(CHECK, format!("{} alive, with the same settings", live.len()));
    }
    let named = unserved.iter().take(MOST_NAMED).cloned().collect::<Vec<_>>().join(", ");
    let more = if unserved.len() > MOST_NAMED { " and more" } else { "" };
    let remedy = "start a worker that has the handler, or correct the rows";
    Finding::warning(CHECK, format!("runs are queued, but none serves {named}{more}"), remedy)
}

//! Failovers of clustered brokers and lock services.

mod rabbitmq;
mod redis;
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::lock::{self, LockGrant, LockScope, Locks};
use taskbell_core::name::Name;
use tokio::task::JoinSet;

use crate::process::taskbell_with;
use crate::services::eventually;
use crate::support::own_stack::OwnStack;

const LEASE: Duration = Duration::from_secs(6);
/// The namespace whose leader `scripts/stack` names.
const NAMESPACE: &str = "taskbell";
/// A part of each of the stack's passwords, plain and as it is in a URL.
const SECRETS: [&str; 3] = ["p:ss", "p+ss", "hunter2"];

/// The lock client of a worker, which checks in as a worker does.
struct Worker {
    locks: Arc<dyn Locks>,
    _checking_in: JoinSet<()>,
}

impl Worker {
    async fn start(url: &str, app: &str) -> Self {
        let locks = open(url, app);
        eventually("a worker checks in", async || locks.check_in(None).await.ok()).await;
        let checking = locks.clone();
        let mut checking_in = JoinSet::new();
        checking_in.spawn(async move {
            loop {
                let _ = checking.check_in(None).await;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        Self { locks, _checking_in: checking_in }
    }

    async fn try_lock(&self, mutex: &str) -> Option<LockGrant> {
        self.locks.try_lock(&Name::fold(mutex)).await.ok().flatten()
    }

    async fn lock(&self, mutex: &str) -> LockGrant {
        eventually(&format!("{mutex} is locked"), async || self.try_lock(mutex).await).await
    }

    /// `None` if the service does not answer.
    async fn renew(&self, held: &LockGrant) -> Option<bool> {
        Some(self.locks.renew(std::slice::from_ref(held)).await.ok()?[0])
    }

    async fn epoch(&self) -> String {
        eventually("a check-in", async || self.locks.check_in(None).await.ok()?).await.id
    }
}

fn open(url: &str, app: &str) -> Arc<dyn Locks> {
    lock::open(&url.into(), LockScope { namespace: NAMESPACE.into(), app: app.into(), ttl: LEASE })
        .unwrap()
}

/// Why a lock cannot be read with this URL.
async fn refusal(url: &str) -> String {
    let error = open(url, "shop").is_free(&Name::fold("any")).await.unwrap_err().to_string();
    assert!(!SECRETS.iter().any(|secret| error.contains(secret)), "{error}");
    error
}

/// Runs `taskbell doctor` or `taskbell check` with only these variables, and returns its output.
async fn report(command: &[&str], variables: &[(&str, &str)]) -> String {
    let output = taskbell_with(command, variables).await;
    let text = output.stdout + &output.stderr;
    assert!(!SECRETS.iter().any(|secret| text.contains(secret)), "{text}");
    text
}

async fn doctor(variables: &[(&str, &str)]) -> String {
    report(&["doctor", "--timeout", "10s"], variables).await
}

#[track_caller]
fn assert_line(report: &str, status: &str, parts: &[&str]) {
    let fits = |line: &str| line.starts_with(status) && parts.iter().all(|it| line.contains(it));
    assert!(report.lines().any(fits), "no {status} line with {parts:?} in\n{report}");
}

#[tokio::test]
async fn clusters_are_reached_over_tls_and_only_if_trusted() {
    let (stack, [broker, sentinel, cluster]) =
        OwnStack::start(&["--tls"], ["rabbitmq-cluster", "redis-sentinel", "redis-cluster"]);
    let file = |name| stack.folder.path().join("tls").join(name).to_str().unwrap().to_owned();
    for (locks, voters) in [(&sentinel, "3 sentinels"), (&cluster, "6 nodes")] {
        let (ca, stranger) = (file("ca.pem"), file("stranger.pem"));
        let urls = [("TASKBELL_BROKER_URL", broker.as_str()), ("TASKBELL_LOCK_URL", locks)];
        let trusted = doctor(&[urls[0], urls[1], ("SSL_CERT_FILE", &ca)]).await;
        assert_eq!(trusted.matches("delivered a message").count(), 3, "{trusted}");
        assert_line(&trusted, "ok", &["redis took and released a lock"]);
        assert_line(&trusted, "ok", &["lock servers", voters]);
        assert_line(&trusted, "ok", &["redis persistence"]);

        let doubted = doctor(&[urls[0], urls[1], ("SSL_CERT_FILE", &stranger)]).await;
        assert_line(&doubted, "failed", &["broker", "SSL_CERT_FILE"]);
        assert_line(&doubted, "failed", &["locks", "SSL_CERT_FILE"]);

        let checked = report(&["check"], &urls).await;
        assert_line(&checked, "broker: amqps", &["RabbitMQ at 127.0.0.1:"]);
        assert_line(&checked, "locks: rediss-", &[" at 127.0.0.1:"]);
    }
}

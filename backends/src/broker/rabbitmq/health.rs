//! Checks that a link of a cluster can deliver: its node answers, and so do the queues that were
//! published to. Heartbeats would take 20 seconds to notice a silent node, and say nothing about a
//! queue on another one.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lapin::Connection;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::channels::{get_or_open, round_trip};
use super::choice::Choice;
use super::errors::is_queue_unavailable;
use super::link::Link;
use super::outages::{Outage, Outages};
use super::queues::check_queue;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const QUEUES_PER_CHECK: usize = 8;
/// A check keeps a queue from expiring, so one that is no longer published to is left alone.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// Its state survives reconnections.
pub struct HealthCheck {
    link: Link,
    outages: Outages,
    queues: Mutex<HashMap<String, Use>>,
    outage: Mutex<Option<Outage>>,
}

struct Use {
    published: Instant,
    /// When the queue last passed a check.
    passed: Option<Instant>,
}

impl HealthCheck {
    pub fn new(link: Link, outages: Outages) -> Self {
        Self { link, outages, queues: Mutex::default(), outage: Mutex::default() }
    }

    /// Records that messages are about to go to this queue, given by its plain name.
    pub fn note_use(&self, queue: &str) {
        if !self.link.is_clustered {
            return;
        }
        let (mut queues, published) = (self.queues.lock().unwrap(), Instant::now());
        match queues.get_mut(queue) {
            Some(used) => used.published = published,
            None => _ = queues.insert(queue.to_owned(), Use { published, passed: None }),
        }
    }

    /// Reports to `choice` until the connection fails.
    pub async fn run(&self, connection: &Connection, choice: &Choice) -> lapin::Result<()> {
        if !self.link.is_clustered {
            return std::future::pending().await;
        }
        let mut channel = None;
        loop {
            let node = async { round_trip(&get_or_open(&mut channel, connection).await?).await };
            self.answer(node, "does not answer", choice).await?;
            let mut cause = None;
            for queue in self.next_queues() {
                let name = self.link.name(&queue);
                let silent = format!("gets no answer from the queue {name}");
                let check = check_queue(&mut channel, connection, &name);
                let result = self.answer(check, &silent, choice).await;
                let mut queues = self.queues.lock().unwrap();
                match result {
                    Ok(()) => {
                        queues.entry(queue).and_modify(|it| it.passed = Some(Instant::now()));
                    }
                    Err(error) if !connection.status().connected() => return Err(error),
                    Err(error) if is_queue_unavailable(&error) => {
                        // It comes first from now on, until it passes.
                        queues.entry(queue).and_modify(|it| it.passed = None);
                        cause = Some(format!("has lost the node of the queue {name}"));
                        break;
                    }
                    // It is missing or forbidden, which another link would not change.
                    Err(_) => _ = queues.remove(&queue),
                }
            }
            self.report(cause.as_deref(), choice);
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// The queues that have waited longest for a check, with those in use before the idle ones.
    fn next_queues(&self) -> Vec<String> {
        let mut queues = self.queues.lock().unwrap();
        queues.retain(|_, used| used.published.elapsed() < FORGET_AFTER);
        let mut due: Vec<_> = queues.iter().collect();
        due.sort_by_key(|(_, used)| (used.passed > Some(used.published), used.passed));
        due.into_iter().take(QUEUES_PER_CHECK).map(|(queue, _)| queue.clone()).collect()
    }

    /// Awaits a request for as long as it takes, and reports the link as failing if that is long.
    async fn answer<T>(&self, request: impl Future<Output = T>, cause: &str, choice: &Choice) -> T {
        let mut request = pin!(request);
        if let Ok(answer) = timeout(ANSWER_TIMEOUT, &mut request).await {
            return answer;
        }
        self.report(Some(cause), choice);
        request.await
    }

    fn report(&self, cause: Option<&str>, choice: &Choice) {
        choice.report(self.link.index, cause.is_none(), Instant::now());
        let (endpoint, mut outage) = (&self.link.endpoint, self.outage.lock().unwrap());
        match (cause, outage.is_some()) {
            (Some(cause), false) => {
                warn!("the broker at {endpoint} {cause}; {}", self.link.consequence());
                *outage = Some(self.outages.begin(format!("{endpoint} {cause}")));
            }
            (None, true) => {
                info!("the broker at {endpoint} delivers again");
                *outage = None;
            }
            _ => {}
        }
    }
}

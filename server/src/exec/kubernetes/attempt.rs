//! One attempt's Job, from its creation or takeover until its pod has stopped.

mod stop;

use std::future::pending;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use taskbell::Context;
use taskbell::remote::DetachExt;
use taskbell_core::duration::{self, next_backoff};
use tokio::select;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::cluster::{describe, status_code};
use super::log::Log;
use super::namespace::Namespace;
use super::state::{PodFacts, State, View};
use crate::exec::report::Verdict;
use crate::exec::tail::with_last_line;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// The API server's answers to a Job that it will never accept.
const INVALID: [u16; 3] = [400, 413, 422];

pub struct Attempt<'a> {
    cx: &'a Context,
    namespace: &'a Namespace,
    job: &'a str,
    start_timeout: Duration,
    waiting_for: Mutex<Option<String>>,
    /// The pod, once its container has started.
    started: OnceLock<PodFacts>,
    has_started: CancellationToken,
}

impl<'a> Attempt<'a> {
    pub fn new(
        cx: &'a Context,
        namespace: &'a Namespace,
        job: &'a str,
        start_timeout: Duration,
    ) -> Self {
        namespace.attended.lock().unwrap().insert(job.to_owned(), None);
        Self {
            cx,
            namespace,
            job,
            start_timeout,
            waiting_for: Mutex::default(),
            started: OnceLock::new(),
            has_started: CancellationToken::new(),
        }
    }

    /// `run_selector` selects the Jobs of the run's earlier attempts.
    pub async fn start(&self, job: &Job, run_selector: &str) -> Verdict {
        let creating = async {
            self.delete_earlier(run_selector).await;
            self.create(job).await
        };
        // Until it is detached the Job is suspended, so it can be left to the sweep.
        select! {
            biased;
            () = self.cx.cancelled() => return self.cancelled(&Log::new(self.cx, &self.namespace.pods)),
            created = creating => if let Err(cause) = created {
                return Verdict::Retry(cause);
            },
            () = sleep(self.time_to_start()) => return Verdict::Retry(self.start_timeout_cause()),
        }
        if self.cx.detach(&format!("{}/{}", self.namespace.name, self.job)).await.is_err() {
            return Verdict::Cancelled;
        }
        let resume = || self.namespace.claim(self.job, true);
        let resuming =
            timeout(self.time_to_start(), self.persist("its Job cannot be started", resume));
        self.supervise(resuming).await
    }

    pub async fn take_over(&self) -> Verdict {
        let read = || self.namespace.payload(self.job);
        if let Some(payload) = self.persist("its Job cannot be taken over", read).await {
            self.cx.hide_values_of(&payload);
        }
        let claim = || async {
            // A Job that someone else has suspended would get a second pod.
            let job = self.namespace.read(self.job).await?.job;
            let is_new = job.is_some_and(|job| !job.was_started);
            self.namespace.claim(self.job, is_new && !self.time_to_start().is_zero()).await
        };
        self.supervise(self.persist("its Job cannot be taken over", claim)).await
    }

    async fn create(&self, job: &Job) -> Result<(), String> {
        let create = || async {
            match self.namespace.create(job).await {
                Err(error) if status_code(&error).is_some_and(|code| INVALID.contains(&code)) => {
                    Ok(Err(format!("its Job was refused: {}", describe(&error))))
                }
                answer => answer.map(Ok),
            }
        };
        self.persist("its Job cannot be created", create).await
    }

    /// Watches the Job and its log after `beginning`, and stops it if that is needed.
    async fn supervise(&self, beginning: impl Future) -> Verdict {
        let mut log = Log::new(self.cx, &self.namespace.pods);
        let stopped = CancellationToken::new();
        let watching = async {
            let _stopped = stopped.drop_guard_ref();
            let running = async {
                beginning.await;
                self.until_end().await
            };
            let end = select! {
                biased;
                () = self.cx.must_stop() => None,
                end = running => Some(end),
            };
            match end {
                Some((state, view)) if view.has_stopped() => Some(state),
                Some((State::Unstartable(cause), _)) => self.stop().await.or_else(|| {
                    // It may have started just as its time ran out.
                    let has_started = self.started.get().is_some();
                    Some(if has_started {
                        State::Disrupted(cause)
                    } else {
                        State::Unstartable(cause)
                    })
                }),
                Some((state, _)) => {
                    self.stop().await;
                    Some(state)
                }
                None => self.stop().await,
            }
        };
        let following = async {
            stopped.run_until_cancelled(self.has_started.cancelled()).await;
            if let Some(pod) = self.started.get() {
                log.follow(pod, &stopped).await;
                log.finish(pod).await;
            }
        };
        match tokio::join!(watching, following).0 {
            Some(State::Succeeded) => Verdict::Done,
            Some(State::Failed(cause)) => {
                Verdict::Retry(with_last_line(cause, &self.cx.redacted(log.text())))
            }
            Some(State::Unstartable(cause)) => Verdict::Retry(cause),
            Some(State::OutOfMemory(cause) | State::Disrupted(cause)) => Verdict::Unfinished(cause),
            Some(State::Waiting(_) | State::Running) | None => self.cancelled(&log),
        }
    }

    /// Returns the state that ends the attempt, and the view that showed it.
    async fn until_end(&self) -> (State, View) {
        loop {
            let seen = self.namespace.seen(self.job);
            let is_late = self.time_to_start().is_zero();
            let is_doubtful = match seen.state() {
                State::Waiting(_) => is_late,
                // Only the API server can say that something does not exist.
                _ => seen.pods.is_empty(),
            };
            let view = if is_doubtful { self.read().await } else { seen.clone() };
            self.note_start(&view);
            let is_waiting = match view.state() {
                // The pod is gone, and its Job is about to say how it ended.
                State::Waiting(_) if self.started.get().is_some() && view.pods.is_empty() => false,
                State::Waiting(cause) => {
                    // Otherwise the error that kept it suspended is the better cause.
                    if view.job.as_ref().is_none_or(|job| job.was_started) {
                        self.wait_for(cause);
                    }
                    if is_late {
                        return (State::Unstartable(self.start_timeout_cause()), view);
                    }
                    true
                }
                State::Running => {
                    self.set_waiting_for(None);
                    false
                }
                state => return (state, view),
            };
            let late = async {
                if is_waiting { sleep(self.time_to_start()).await } else { pending().await }
            };
            select! {
                () = self.namespace.changed(self.job, &seen) => {}
                () = late => {}
            }
        }
    }

    /// A timeout's error has no room for the cause, so the log gets it.
    fn cancelled(&self, log: &Log) -> Verdict {
        let waiting_for = self.waiting_for.lock().unwrap().clone();
        if let Some(cause) = waiting_for.filter(|_| self.started.get().is_none()) {
            log.note(&format!("it had not started: {cause}"));
        }
        Verdict::Cancelled
    }

    fn note_start(&self, view: &View) {
        if let Some(pod) = view.pods.iter().find(|pod| pod.has_started) {
            self.started.get_or_init(|| pod.clone());
            self.has_started.cancel();
        }
    }

    async fn read(&self) -> View {
        self.persist("its Job cannot be read", || self.namespace.read(self.job)).await
    }

    /// Repeats a request until it succeeds. Meanwhile `why` shows `failure` and the error.
    async fn persist<T, F>(&self, failure: &str, send: impl Fn() -> F) -> T
    where
        F: Future<Output = kube::Result<T>>,
    {
        let mut delay = Duration::ZERO;
        loop {
            match send().await {
                Ok(answer) => return answer,
                Err(error) => self.wait_for(format!("{failure}: {}", describe(&error))),
            }
            delay = next_backoff(delay, MIN_RETRY_DELAY, MAX_RETRY_DELAY);
            sleep(delay).await;
        }
    }

    fn time_to_start(&self) -> Duration {
        self.start_timeout.saturating_sub(self.cx.age())
    }

    fn start_timeout_cause(&self) -> String {
        let cause = self.waiting_for.lock().unwrap().clone();
        let cause = cause.unwrap_or_else(|| "the API server has not answered".into());
        format!("it did not start within {}: {cause}", duration::format(self.start_timeout))
    }

    fn wait_for(&self, cause: String) {
        self.set_waiting_for(Some(cause));
    }

    fn set_waiting_for(&self, cause: Option<String>) {
        self.cx.set_waiting_for(cause.as_deref());
        *self.waiting_for.lock().unwrap() = cause;
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.namespace.attended.lock().unwrap().insert(self.job.to_owned(), Some(Instant::now()));
    }
}

//! One attempt on an executor, from `run` to its callback.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskbell::Ended;
use taskbell::remote::{ContextExt, RemoteOutcome, RemoteRun};
use tokio::time::{Instant, sleep, timeout};

use super::client::{CallError, ExecutorClient, Trigger};
use super::protocol::{Callback, Job, LogReader, job_id_of};
use super::session::Session;

/// A job is lost once its executor has not had it for this many leases, with no callback. Java
/// executors retry a callback after 30 seconds.
const CALLBACK_LEASES: u32 = 4;
/// How many leases a job has to call back after it was killed or its executor stopped. Java
/// executors stop listing it immediately, although an interrupt does not end a socket read.
const STOP_LEASES: u32 = 30;
const LAST_LOG_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause between log reads, as a multiple of the last read's duration. Executors read a log
/// from its start for each page, so a long log is polled less often.
const LOG_PAUSE_FACTOR: u32 = 4;

/// Watches a job that was sent to its executor, until its outcome is known.
struct JobWatcher<'a> {
    session: &'a Session,
    client: &'a ExecutorClient,
    run: &'a RemoteRun,
    poll_interval: Duration,
    killed_at: OnceLock<Instant>,
}

pub async fn start(session: Arc<Session>, run: RemoteRun) {
    let outcome = match Job::read(run.context().data_json()) {
        Ok(job) => send(&session, &run, job).await,
        Err(cause) => RemoteOutcome::GaveUp(cause),
    };
    run.end(outcome).await;
}

/// Continues to watch a job that another proxy started.
pub async fn resume(session: Arc<Session>, run: RemoteRun) {
    run.restart_log();
    let outcome = JobWatcher::of(&session, &run).until_outcome().await;
    run.end(outcome).await;
}

async fn send(session: &Session, run: &RemoteRun, job: Job) -> RemoteOutcome {
    match session.executor.client.run(&trigger(run, job)).await {
        Ok(()) => {}
        Err(CallError::NotSent(_)) => {
            session.stop_claiming();
            return RemoteOutcome::NotStarted;
        }
        Err(CallError::Refused(cause) | CallError::Denied(cause)) => {
            return RemoteOutcome::Failed(format!("the executor refused the job: {cause}"));
        }
        Err(unclear) => {
            write_lines(
                run,
                &format!("(the executor did not say whether it took the job: {unclear})"),
            );
        }
    }
    JobWatcher::of(session, run).until_outcome().await
}

fn write_lines(run: &RemoteRun, text: &str) {
    run.context().write_log(&String::from_iter(text.lines().flat_map(|line| [line, "\n"])));
}

fn trigger(run: &RemoteRun, job: Job) -> Trigger {
    let shard = run.context().shard();
    Trigger {
        job_id: job_id_of(run),
        executor_handler: job.handler,
        executor_params: job.param,
        // pyxxl counts a job as running until its callback is answered, and the next job may
        // arrive before that.
        executor_block_strategy: "SERIAL_EXECUTION",
        // A Java job with a timeout calls back when it is killed, though its handler still runs.
        executor_timeout: 0,
        log_id: run.token(),
        log_date_time: log_time(run),
        glue_type: "BEAN",
        glue_source: "",
        glue_updatetime: 0,
        broadcast_index: shard.index,
        broadcast_total: shard.count,
    }
}

/// The executor names the log's folder after this time, so it must be the same on every server.
fn log_time(run: &RemoteRun) -> i64 {
    run.context().scheduled_at().as_millisecond()
}

impl<'a> JobWatcher<'a> {
    fn of(session: &'a Session, run: &'a RemoteRun) -> Self {
        Self {
            session,
            client: &session.executor.client,
            run,
            poll_interval: session.executor.app.poll_interval(),
            killed_at: OnceLock::new(),
        }
    }

    async fn until_outcome(&self) -> RemoteOutcome {
        let stopping = &self.session.executor.stopping;
        stopping.add(self.run.token());
        let outcome = self.follow().await;
        stopping.remove(self.run.token());
        outcome
    }

    async fn follow(&self) -> RemoteOutcome {
        let mut log = LogReader::default();
        let callback = tokio::select! {
            biased;
            callback = self.callback() => callback,
            cause = self.until_unresponsive() => return self.gone(cause),
            () = self.until_forgotten() => {
                let cause = "the executor no longer has the job, and has not called back";
                return self.gone(cause);
            }
            () = self.kill_on_cancel() => {
                let cause = "the job was killed, and its run is no longer held";
                return RemoteOutcome::Lost(cause.into());
            }
            never = self.poll_log(&mut log) => never,
        };
        let read = timeout(LAST_LOG_TIMEOUT, self.catch_up(&mut log)).await;
        if let Err(error) =
            read.unwrap_or_else(|_| Err(CallError::Unknown("it took too long".into())))
        {
            write_lines(
                self.run,
                &format!("(the end of the log is on the executor only: {error})"),
            );
        }
        if let Some(error) = callback.error() {
            if !self.was_ended_by_a_stop(&callback).await {
                return RemoteOutcome::Failed(error);
            }
            write_lines(self.run, &error);
            return RemoteOutcome::Interrupted;
        }
        if !callback.message.is_empty() {
            write_lines(self.run, &callback.message);
        }
        RemoteOutcome::Succeeded
    }

    async fn callback(&self) -> Callback {
        let mut callbacks = self.session.executor.app.callbacks.subscribe();
        loop {
            if let Some(callback) = callbacks.borrow_and_update().get(&self.run.token()) {
                return callback.clone();
            }
            callbacks.changed().await.expect("the app outlives its jobs");
        }
    }

    /// The outcome of a job that has disappeared. If its executor was stopped on purpose, the job
    /// does not count as having crashed it.
    fn gone(&self, cause: &str) -> RemoteOutcome {
        match self.session.executor.stopping.since(self.run.token()) {
            Some(_) => {
                RemoteOutcome::Lost("the executor was stopped, and has not called back".into())
            }
            None => RemoteOutcome::Died(cause.into()),
        }
    }

    /// The executor unregisters before it ends its jobs, but this server may see the callback
    /// first.
    async fn was_ended_by_a_stop(&self, callback: &Callback) -> bool {
        let executor = &self.session.executor;
        callback.is_from_a_shutdown()
            || executor.stopping.since(self.run.token()).is_some()
            || executor
                .app
                .store()
                .admin()
                .has_unregistered(self.client.address())
                .await
                .unwrap_or(false)
    }

    /// Whether a job that was asked to stop at `since` may still be stopping.
    fn may_be_stopping(&self, since: Option<Instant>) -> bool {
        since.is_some_and(|since| since.elapsed() < self.session.executor.app.lease() * STOP_LEASES)
    }

    async fn until_unresponsive(&self) -> &String {
        let cause = self.session.unresponsive.wait().await;
        while self.may_be_stopping(self.session.executor.stopping.since(self.run.token())) {
            sleep(self.poll_interval).await;
        }
        cause
    }

    async fn until_forgotten(&self) {
        let stopping = &self.session.executor.stopping;
        let token = self.run.token();
        let callback_timeout = self.session.executor.app.lease() * CALLBACK_LEASES;
        let mut last_seen = Instant::now();
        loop {
            sleep(self.poll_interval).await;
            match self.client.is_idle(job_id_of(self.run)).await {
                Ok(false) => {
                    last_seen = Instant::now();
                    stopping.saw_running(token);
                }
                Ok(true) if self.may_be_stopping(stopping.since(token)) => {}
                Ok(true) if self.may_be_stopping(self.killed_at.get().copied()) => {}
                Ok(true) if last_seen.elapsed() > callback_timeout => return,
                _ => {}
            }
        }
    }

    /// Kills the job when its run is cancelled, and then resolves once the run is no longer
    /// renewed.
    ///
    /// A cancelled run keeps its lease and mutex until the callback says that the job has stopped.
    /// A run whose lease was revoked gets no callback, and `idleBeat` reports its successor
    /// instead.
    async fn kill_on_cancel(&self) {
        if self.run.cancelled().await == Ended::Lost {
            // Another server may have taken over the run. If so, the registry drops this job during
            // the wait.
            sleep(self.poll_interval.mul_f64(1.5)).await;
        }
        self.killed_at.get_or_init(Instant::now);
        while self.client.kill(job_id_of(self.run)).await.is_err() {
            sleep(self.poll_interval).await;
        }
        loop {
            sleep(self.session.executor.app.lease()).await;
            if !self.session.is_renewing(self.run) {
                return;
            }
        }
    }

    async fn poll_log<T>(&self, log: &mut LogReader) -> T {
        let mut pause = self.poll_interval;
        loop {
            sleep(pause).await;
            let began = Instant::now();
            if let Err(CallError::TooLarge) = self.catch_up(log).await {
                return pending().await;
            }
            pause = self.poll_interval.max(began.elapsed() * LOG_PAUSE_FACTOR);
        }
    }

    async fn catch_up(&self, log: &mut LogReader) -> Result<(), CallError> {
        let id = self.run.token();
        let time = log_time(self.run);
        while let Some(text) = log.read(self.client.log(id, time, log.next_line()).await?) {
            write_lines(self.run, &text);
        }
        Ok(())
    }
}

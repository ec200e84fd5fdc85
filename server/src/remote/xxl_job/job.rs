//! One attempt on an executor, from `run` to its callback.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskbell::Ended;
use taskbell::remote::{Answer, RemoteRun};
use tokio::time::{Instant, sleep, timeout};

use super::calls::{Calls, Miss, Trigger};
use super::executor::Shift;
use super::protocol::{Callback, Job, LogTail, job_id};

/// For how many leases an executor may lack a job before that is lost. Java's executors try a
/// callback again after 30 seconds.
const CALLBACK_LEASES: u32 = 4;
/// How many leases a job has to call back after its kill, or its executor's stop. Java's executors
/// lack it from then on, though an interrupt does not end a socket read.
const STOP_LEASES: u32 = 30;
const LAST_LOG_TIMEOUT: Duration = Duration::from_secs(10);
/// Executors read a log from its start for each page, so a long one is asked for less often.
const REST_PER_READING: u32 = 4;

struct Following<'a> {
    shift: &'a Shift,
    calls: &'a Calls,
    run: &'a RemoteRun,
    tick: Duration,
    killed_at: OnceLock<Instant>,
}

pub fn id_of(run: &RemoteRun) -> i32 {
    job_id(run.context().task_id(), run.context().shard().index)
}

pub async fn start(shift: Arc<Shift>, run: RemoteRun) {
    let answer = match Job::read(run.context().data_json()) {
        Ok(job) => send(&shift, &run, job).await,
        Err(cause) => Answer::GaveUp(cause),
    };
    run.end(answer).await;
}

/// Goes on with one that another stand-in started.
pub async fn resume(shift: Arc<Shift>, run: RemoteRun) {
    let answer = Following::of(&shift, &run).until_answer(LogTail::default()).await;
    run.end(answer).await;
}

async fn send(shift: &Shift, run: &RemoteRun, job: Job) -> Answer {
    let mut log = LogTail::default();
    match shift.executor.calls.run(&trigger(run, job)).await {
        Ok(()) => {}
        Err(Miss::Unreached(_)) => {
            shift.stop_taking();
            return Answer::NotStarted;
        }
        Err(Miss::Refused(cause) | Miss::Denied(cause)) => {
            return Answer::Failed(format!("the executor refused the job: {cause}"));
        }
        Err(unclear) => {
            log.note(&format!("(the executor did not say whether it took the job: {unclear})"));
            run.replace_output(log.text());
        }
    }
    Following::of(shift, run).until_answer(log).await
}

fn trigger(run: &RemoteRun, job: Job) -> Trigger {
    let shard = run.context().shard();
    Trigger {
        job_id: id_of(run),
        executor_handler: job.handler,
        executor_params: job.param,
        // pyxxl counts a job as running until its callback is answered, and the next may come first.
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

/// It names the log's folder, so it must be the same on whichever server holds the run.
fn log_time(run: &RemoteRun) -> i64 {
    run.context().scheduled_at().as_millisecond()
}

impl<'a> Following<'a> {
    fn of(shift: &'a Shift, run: &'a RemoteRun) -> Self {
        Self {
            shift,
            calls: &shift.executor.calls,
            run,
            tick: shift.executor.roster.tick(),
            killed_at: OnceLock::new(),
        }
    }

    async fn until_answer(&self, log: LogTail) -> Answer {
        let stopping = &self.shift.executor.stopping;
        stopping.add(self.run.token());
        let answer = self.follow(log).await;
        stopping.remove(self.run.token());
        answer
    }

    async fn follow(&self, mut log: LogTail) -> Answer {
        let callback = tokio::select! {
            biased;
            callback = self.callback() => callback,
            cause = self.until_silent() => return self.gone(cause),
            () = self.until_forgotten() => {
                let cause = "the executor no longer has the job, and has not called back";
                return self.gone(cause);
            }
            () = self.until_killed_and_unsure() => {
                return Answer::Lost("the job was killed, and its run is no longer held".into());
            }
            never = self.keep_reading(&mut log) => never,
        };
        let read = timeout(LAST_LOG_TIMEOUT, self.catch_up(&mut log)).await;
        if let Err(miss) = read.unwrap_or_else(|_| Err(Miss::Unclear("it took too long".into()))) {
            log.note(&format!("(the end of the log is on the executor only: {miss})"));
            self.run.replace_output(log.text());
        }
        if let Some(error) = callback.error() {
            if !self.was_ended_by_a_stop(&callback).await {
                return Answer::Failed(error);
            }
            log.note(&error);
            self.run.replace_output(log.text());
            return Answer::Interrupted;
        }
        if !callback.message.is_empty() {
            log.note(&callback.message);
            self.run.replace_output(log.text());
        }
        Answer::Succeeded
    }

    async fn callback(&self) -> Callback {
        let mut callbacks = self.shift.executor.roster.callbacks.subscribe();
        loop {
            if let Some(callback) = callbacks.borrow_and_update().get(&self.run.token()) {
                return callback.clone();
            }
            callbacks.changed().await.expect("the roster outlives its jobs");
        }
    }

    /// An executor that was stopped on purpose was not killed by its job.
    fn gone(&self, cause: &str) -> Answer {
        match self.shift.executor.stopping.since(self.run.token()) {
            Some(_) => Answer::Lost("the executor was stopped, and has not called back".into()),
            None => Answer::Died(cause.into()),
        }
    }

    /// The executor unregisters before it ends its jobs, but this server may hear of that second.
    async fn was_ended_by_a_stop(&self, callback: &Callback) -> bool {
        let executor = &self.shift.executor;
        callback.is_from_a_shutdown()
            || executor.stopping.since(self.run.token()).is_some()
            || executor
                .roster
                .relay
                .store()
                .admin()
                .has_unregistered(self.calls.address())
                .await
                .unwrap_or(false)
    }

    /// Whether a job that was told to stop at this time may still be doing so.
    fn may_be_stopping(&self, since: Option<Instant>) -> bool {
        since.is_some_and(|it| it.elapsed() < self.shift.executor.roster.lease() * STOP_LEASES)
    }

    async fn until_silent(&self) -> &String {
        let cause = self.shift.silence.wait().await;
        while self.may_be_stopping(self.shift.executor.stopping.since(self.run.token())) {
            sleep(self.tick).await;
        }
        cause
    }

    async fn until_forgotten(&self) {
        let (stopping, token) = (&self.shift.executor.stopping, self.run.token());
        let patience = self.shift.executor.roster.lease() * CALLBACK_LEASES;
        let mut last_seen = Instant::now();
        loop {
            sleep(self.tick).await;
            match self.calls.is_idle(id_of(self.run)).await {
                Ok(false) => {
                    last_seen = Instant::now();
                    stopping.saw_running(token);
                }
                Ok(true) if self.may_be_stopping(stopping.since(token)) => {}
                Ok(true) if self.may_be_stopping(self.killed_at.get().copied()) => {}
                Ok(true) if last_seen.elapsed() > patience => return,
                _ => {}
            }
        }
    }

    /// A cancelled run stays held, with its mutex, until the callback says that the job has stopped.
    /// One that was taken back gets no callback, and `idleBeat` shows its successor in its place.
    async fn until_killed_and_unsure(&self) {
        if self.run.cancelled().await == Ended::Lost {
            // Another server may have adopted the run. If so, the roster drops this job meanwhile.
            sleep(self.tick.mul_f64(1.5)).await;
        }
        self.killed_at.get_or_init(Instant::now);
        while self.calls.kill(id_of(self.run)).await.is_err() {
            sleep(self.tick).await;
        }
        loop {
            sleep(self.shift.executor.roster.lease()).await;
            if !self.shift.is_sure_of(self.run) {
                return;
            }
        }
    }

    async fn keep_reading<T>(&self, log: &mut LogTail) -> T {
        let mut rest = self.tick;
        loop {
            sleep(rest).await;
            let began = Instant::now();
            if let Err(Miss::TooLarge) = self.catch_up(log).await {
                return pending().await;
            }
            rest = self.tick.max(began.elapsed() * REST_PER_READING);
        }
    }

    async fn catch_up(&self, log: &mut LogTail) -> Result<(), Miss> {
        let (id, time) = (self.run.token(), log_time(self.run));
        while log.add(self.calls.log(id, time, log.next_line()).await?) {
            self.run.replace_output(log.text());
        }
        Ok(())
    }
}

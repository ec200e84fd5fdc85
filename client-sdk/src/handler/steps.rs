//! A handler's steps, delays and waits for signals.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use taskbell_backends::store::{CommitResult, Store};
use taskbell_core::rules::{Ending, Waited};
use taskbell_core::run::step::{
    Step, StepCalls, StepError, StepKind, Suspension, Wait, idempotency_key,
};
use tokio::sync::OnceCell;

use crate::error::with_causes;
use crate::transaction::{Part, disconnected};
use crate::{Context, Outcome, Stop};

/// What [`Context::step_once`] knows of its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the call may not have happened"]
pub enum Once<T> {
    /// The work returned this value, in this attempt or an earlier one.
    Done(T),
    /// An earlier attempt started the work and stored no value. It may have taken effect or not.
    Unknown,
}

/// One attempt's view of its run's steps.
#[derive(Default)]
pub(crate) struct Steps {
    /// What earlier attempts stored. It is read at the first call.
    stored: OnceCell<Vec<Step>>,
    calls: Mutex<StepCalls>,
    pub suspension: OnceLock<Box<Suspension>>,
}

impl Steps {
    /// Fails unless the handler's transaction may commit now.
    pub fn check_can_commit(&self) -> Outcome {
        self.check_not_suspended()?;
        self.calls.lock().unwrap().check_none_running().map_err(Stop::give_up)
    }

    fn check_not_suspended(&self) -> Outcome {
        self.suspension.get().map_or(Ok(()), |_| Err(Stop::Suspended))
    }

    /// Decides how the attempt ended. A handler may have ignored that it was suspended, or dropped
    /// a step midway.
    pub fn final_ending(&self, ending: Ending) -> Ending {
        use Ending::{Failed, GaveUp, Snoozed, Succeeded};
        match (ending, self.suspension.get()) {
            (Succeeded | Failed(..) | GaveUp(_) | Snoozed(_), Some(suspension)) => {
                Ending::Suspended(suspension.clone())
            }
            (Succeeded, None) => match self.calls.lock().unwrap().check_none_running() {
                Ok(()) => Succeeded,
                Err(error) => GaveUp(error.to_string()),
            },
            (ending, _) => ending,
        }
    }
}

/// A step, delay or wait in progress. Dropping it lets the next one begin.
struct Call<'a> {
    cx: &'a Context,
    has_ended: bool,
}

impl Drop for Call<'_> {
    /// A step that is dropped midway, as by a timeout, may leave half its writes in the transaction.
    /// It then stays in progress, so that nothing commits them.
    fn drop(&mut self) {
        if self.has_ended || matches!(self.cx.0.transaction.is_open(), Ok(false)) {
            self.cx.0.steps.calls.lock().unwrap().end();
        }
    }
}

impl Context {
    /// Runs `work` and stores its value, unless an earlier attempt has stored one under this name.
    ///
    /// Writes in the run's [`transaction`](Self::transaction) commit with the value, so they take
    /// effect exactly once. They are rolled back if `work` fails. Other effects may be repeated
    /// after a crash, so `work` gets an idempotency key, which is the same in every attempt.
    ///
    /// A name may be used once in an attempt, and steps cannot nest or run in parallel.
    ///
    /// ```no_run
    /// # async fn refund(cx: taskbell::Context) -> taskbell::Outcome {
    /// cx.step("ledger", async |_key| {
    ///     let mut tx = cx.transaction::<sqlx::MySql>().await?;
    ///     sqlx::query("UPDATE account SET balance = balance + 10").execute(&mut *tx).await?;
    ///     Ok(())
    /// })
    /// .await?;
    /// # Ok(()) }
    /// ```
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce(String) -> F) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, Stop>>,
    {
        match self.run_step(name, StepKind::Step, work).await? {
            Once::Done(value) => Ok(value),
            Once::Unknown => {
                let cause = "`step_once` started it and stored no value, so its outcome is unknown";
                Err(Stop::give_up(StepError::new(name, cause)))
            }
        }
    }

    /// Like [`step`](Self::step), for a call that must never be repeated. The start is stored
    /// before `work` runs. If `work` then fails or its worker dies, later attempts get
    /// [`Once::Unknown`], and must find out what happened in another step.
    pub async fn step_once<T, F>(
        &self,
        name: &str,
        work: impl FnOnce(String) -> F,
    ) -> Result<Once<T>, Stop>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, Stop>>,
    {
        self.run_step(name, StepKind::Once, work).await
    }

    /// Returns once `duration` has passed since the first call with this name.
    ///
    /// Until then it returns [`Stop::Suspended`], which the handler passes on with `?`. The run
    /// holds no slot or mutex meanwhile, and its next attempt starts from the top.
    pub async fn delay(&self, name: &str, duration: Duration) -> Outcome {
        self.wait(Wait::delay(name, duration)).await.map(drop)
    }

    /// Returns the data of the task's oldest unread signal with this name, or `None` at the timeout.
    /// Until one of them comes, it suspends the run as [`delay`](Self::delay) does. A signal without
    /// data has the data `{}`, which `()` accepts.
    pub async fn wait_for_signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<T>, Stop> {
        let step = self.wait(Wait::for_signal(name, timeout)).await?;
        step.value.is_some().then(|| decode(&step)).transpose()
    }

    pub(crate) async fn wait(&self, wait: Wait) -> Result<Step, Stop> {
        let (_call, stored) = self.begin_call(&wait.name, wait.kind()).await?;
        match stored {
            Some(step) if step.is_done() => return Ok(step.clone()),
            None if self.0.transaction.is_open()? => {
                self.commit_with(Part::Step(wait.start())).await?
            }
            _ => {}
        }
        match self.check_wait(&wait).await? {
            Waited::Done(step) => Ok(step),
            Waited::Suspended(suspension) => Err(self.suspend(suspension)),
        }
    }

    pub(crate) fn suspend(&self, suspension: Suspension) -> Stop {
        let _ = self.0.steps.suspension.set(Box::new(suspension));
        Stop::Suspended
    }

    /// Starts the wait if it is new, and ends it if it is over.
    pub(crate) async fn check_wait(&self, wait: &Wait) -> Result<Waited, Stop> {
        let lease = &self.0.claim.lease;
        let waited = self.0.transaction.retrying(&self.0.cancel, |store| {
            let (lease, wait) = (lease.clone(), wait.clone());
            async move { store.runs().wait(&lease, &wait).await }
        });
        let failure = match waited.await? {
            Ok(Some(waited)) => return waited.map_err(Stop::give_up),
            Ok(None) => Ok(CommitResult::LeaseLost),
            Err(error) => Err(error),
        };
        self.check_commit(failure).and(Err(Stop::Interrupted))
    }

    /// What earlier attempts have stored.
    pub(crate) async fn stored_steps(&self) -> Result<&[Step], Stop> {
        let Some(steps_id) = self.0.claim.steps_id else { return Ok(&[]) };
        let read = async || {
            let reading = move |store: Store| async move { store.runs().steps(steps_id).await };
            Ok::<_, Stop>(self.0.transaction.retrying(&self.0.cancel, reading).await??)
        };
        Ok(self.0.steps.stored.get_or_try_init(read).await?)
    }

    /// Returns what is stored under the name.
    async fn begin_call(
        &self,
        name: &str,
        kind: StepKind,
    ) -> Result<(Call<'_>, Option<&Step>), Stop> {
        self.0.steps.check_not_suspended()?;
        let has_transaction = self
            .0
            .transaction
            .is_open()
            .map_err(|error| Stop::give_up(StepError::new(name, error)))?;
        let stored = self.stored_steps().await?;
        let found =
            self.0.steps.calls.lock().unwrap().begin(name, kind, stored).map_err(Stop::give_up)?;
        let call = Call { cx: self, has_ended: false };
        if found.is_some() && has_transaction {
            // The writes that came before this step committed when it was first stored.
            self.0.transaction.rollback().await?;
        }
        Ok((call, found))
    }

    async fn run_step<T, F>(
        &self,
        name: &str,
        kind: StepKind,
        work: impl FnOnce(String) -> F,
    ) -> Result<Once<T>, Stop>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, Stop>>,
    {
        let (mut call, stored) = self.begin_call(name, kind).await?;
        let step = match stored {
            Some(step) => Ok(step.clone()),
            None => self.run_and_store(name, kind, work).await,
        };
        call.has_ended = true;
        let step = step?;
        if step.is_done() { decode(&step).map(Once::Done) } else { Ok(Once::Unknown) }
    }

    async fn run_and_store<T, F>(
        &self,
        name: &str,
        kind: StepKind,
        work: impl FnOnce(String) -> F,
    ) -> Result<Step, Stop>
    where
        T: Serialize,
        F: Future<Output = Result<T, Stop>>,
    {
        self.check_cancelled()?;
        if kind == StepKind::Once {
            self.commit_with(Part::Step(Step::started(name, kind))).await?;
        }
        let has_earlier_writes = self.0.transaction.begin_step().await?;
        let key = idempotency_key(&self.0.claim.run, name);
        let step =
            work(key).await.and_then(|value| encode(name, kind, &value).map_err(Stop::give_up));
        match &step {
            Ok(step) => self.commit_with(Part::Step(step.clone())).await?,
            Err(_) if has_earlier_writes => self.0.transaction.undo_step().await?,
            Err(stop) => {
                if self.0.transaction.rollback().await?
                    && let Stop::Retry(error) = stop
                {
                    self.0.cancel.request(disconnected(&with_causes(error)));
                }
            }
        }
        step
    }
}

fn encode(name: &str, kind: StepKind, value: &impl Serialize) -> Result<Step, StepError> {
    let json = serde_json::to_string(value)
        .map_err(|error| StepError::new(name, format!("its value is not JSON: {error}")))?;
    let step = Step::done(name, kind, Some(json));
    step.check().map(|()| step)
}

fn decode<T: DeserializeOwned>(step: &Step) -> Result<T, Stop> {
    super::from_json(step.value.as_deref().unwrap_or("null")).map_err(|error| {
        Stop::give_up(StepError::new(&step.name, format!("its stored value does not fit: {error}")))
    })
}

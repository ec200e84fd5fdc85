//! Handlers: their options, their context and how they are called.

pub(crate) mod cancel;
pub(crate) mod context;
pub(crate) mod outcome;
pub(crate) mod output;
pub(crate) mod round;
pub(crate) mod steps;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use taskbell_core::name::Name;
use taskbell_core::run::Phase;
use taskbell_core::run::retry::{Defaults, Ladder};
use taskbell_core::task::options::Backoff;

use crate::{Context, Ended, Outcome, ShardResult, ShardStrategy, Stop};

/// A handler's settings. Those for retries and the timeout are defaults, which a row's `options`
/// override.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct HandlerOptions {
    pub(crate) defaults: Defaults,
    pub(crate) concurrency: Option<usize>,
    pub(crate) memory: u64,
    pub(crate) may_detach: bool,
}

impl HandlerOptions {
    /// Returns the defaults: ten attempts for a one-shot task and three for a recurring one, a
    /// backoff of five seconds, and no timeout.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many failed attempts end a run.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { defaults: Defaults { max_attempts: Some(attempts), ..self.defaults }, ..self }
    }

    /// Sets the delay before the first retry. It doubles with each failure, up to an hour.
    pub fn backoff(self, first_wait: Duration) -> Self {
        Self {
            defaults: Defaults { backoff: Some(first_wait), ladder: None, ..self.defaults },
            ..self
        }
    }

    /// Sets the exact delay before each retry, instead of a [`backoff`](Self::backoff). There may
    /// be 1 to 100, and the last one repeats. `max_attempts` defaults to one more than their number.
    pub fn backoff_ladder(self, waits: impl IntoIterator<Item = Duration>) -> Self {
        Self { defaults: Defaults { ladder: Some(Ladder::new(waits)), ..self.defaults }, ..self }
    }

    #[doc(hidden)]
    pub fn with_backoff(self, backoff: &Backoff) -> Self {
        match backoff {
            Backoff::Doubling(first) => self.backoff(first.0),
            Backoff::Ladder(waits) => self.backoff_ladder(waits.iter().map(|wait| wait.0)),
        }
    }

    /// Sets how long an attempt may take.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { defaults: Defaults { timeout: Some(limit), ..self.defaults }, ..self }
    }

    /// Limits how many runs of this type one worker has at once. Its other slots stay free for
    /// other types.
    pub fn concurrency(self, runs: usize) -> Self {
        Self { concurrency: Some(runs), ..self }
    }

    /// Declares how much of the worker's [`memory_capacity`](crate::WorkerBuilder::memory_capacity)
    /// each run uses. The default is none. The SDK does not measure the actual use.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }
}

/// A user's function with its state and types erased.
pub(crate) type Call<A, R = Outcome> = Arc<dyn Fn(A) -> BoxFuture<'static, R> + Send + Sync>;

pub(crate) fn erase<A, F>(call: impl Fn(A) -> F + Send + Sync + 'static) -> Call<A, F::Output>
where
    F: Future + Send + 'static,
{
    Arc::new(move |argument| call(argument).boxed())
}

/// The functions and options of one task type.
#[derive(Clone)]
pub(crate) struct Handler {
    pub options: HandlerOptions,
    pub shard: Call<Context>,
    pub before_round: Option<Call<Context>>,
    pub after_round: Option<Call<(Context, Vec<ShardResult>)>>,
}

/// A listener that receives an attempt's outcome and error.
type AfterRun = Call<(Context, Ended, Option<String>), ()>;

/// The user's listeners and strategies, which apply to every type.
#[derive(Default)]
pub(crate) struct Hooks {
    pub before_run: Vec<Call<Context, ()>>,
    pub after_run: Vec<AfterRun>,
    pub strategies: HashMap<Name, Box<dyn ShardStrategy>>,
}

impl Handler {
    pub fn has_round_handlers(&self) -> bool {
        self.before_round.is_some() || self.after_round.is_some()
    }

    /// None of the user's code runs until this is polled.
    pub async fn run(self, hooks: Arc<Hooks>, cx: Context) -> Outcome {
        // The phases are boxed to keep the future of an ordinary run small.
        let running = async {
            match cx.0.claim.run.phase {
                Phase::Before => round::begin(&self, &hooks, &cx).boxed().await,
                Phase::After => round::end(&self, &cx).boxed().await,
                Phase::Whole | Phase::Shard => {
                    for listener in &hooks.before_run {
                        listener(cx.clone()).await;
                    }
                    (self.shard)(cx.clone()).await
                }
            }
        };
        cx.client().clone().scope(running).await
    }
}

/// Gives up on data that does not decode, because a retry would fail in the same way.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Stop> {
    from_json(json)
        .map_err(|error| Stop::give_up(format!("dataMap does not fit the handler: {error}")))
}

/// The error names the field that does not fit.
pub(crate) fn from_json<T: DeserializeOwned>(
    json: &str,
) -> Result<T, serde_path_to_error::Error<serde_json::Error>> {
    let read =
        |json| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
    // A unit struct is `null` to serde, and empty data is `{}`.
    read(json).or_else(|error| match json {
        "{}" => read("null").map_err(|_| error),
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize, PartialEq)]
    struct Unit;

    #[derive(Debug, serde::Deserialize, PartialEq)]
    struct Order {
        lines: Vec<u32>,
    }

    #[test]
    fn a_task_without_fields_needs_no_data() {
        assert_eq!(decode::<Unit>("{}").unwrap(), Unit);
    }

    #[test]
    fn data_that_does_not_fit_gives_up_and_names_the_field() {
        for (json, named) in [("{}", "missing field `lines`"), (r#"{"lines":[1,"2"]}"#, "lines[1]")]
        {
            let Err(Stop::GiveUp(error)) = decode::<Order>(json) else { panic!("{json}") };
            assert!(error.to_string().contains(named), "{error}");
        }
    }
}

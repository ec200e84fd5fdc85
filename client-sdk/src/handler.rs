//! Task types, and the functions that handle them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use taskbell_core::retry::Defaults;

use crate::{Context, Outcome, Stop};

/// The data of one type of task, which is stored as JSON in `dataMap`.
///
/// Rows outlive releases, so give new fields a `#[serde(default)]`.
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    /// The row's `type`. Renaming the Rust type then strands no rows.
    const TYPE: &'static str;
}

/// A handler's defaults, for rows whose `options` say nothing.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct HandlerOptions(pub(crate) Defaults);

impl HandlerOptions {
    /// Ten attempts for a one-shot task and three for a recurring one, a backoff of five seconds,
    /// and no timeout.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many failures end a run.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self(Defaults { max_attempts: Some(attempts), ..self.0 })
    }

    /// The wait before the first retry. It doubles with each failure, up to an hour.
    pub fn backoff(self, first_wait: Duration) -> Self {
        Self(Defaults { backoff: Some(first_wait), ..self.0 })
    }

    /// How long an attempt may take.
    pub fn timeout(self, limit: Duration) -> Self {
        Self(Defaults { timeout: Some(limit), ..self.0 })
    }
}

/// A handler with its state and types erased.
#[derive(Clone)]
pub(crate) struct Handler {
    pub defaults: Defaults,
    call: Arc<dyn Fn(Context) -> BoxFuture<'static, Outcome> + Send + Sync>,
}

impl Handler {
    pub fn new<F>(
        options: HandlerOptions,
        call: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self { defaults: options.0, call: Arc::new(move |cx| call(cx).boxed()) }
    }

    /// None of the user's code runs until this is polled.
    pub async fn run(self, cx: Context) -> Outcome {
        cx.client().clone().around(async { (self.call)(cx).await }).await
    }
}

/// Data that does not fit will not fit at the next attempt either.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Stop> {
    let read =
        |json| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
    // A unit struct is `null` to serde, and an empty `dataMap` is `{}`.
    let task = read(json).or_else(|error| match json {
        "{}" => read("null").map_err(|_| error),
        _ => Err(error),
    });
    task.map_err(|error| Stop::give_up(format!("dataMap does not fit the handler: {error}")))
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

//! A connection that is opened on first use and reopened after a failure. Concurrent callers share
//! one attempt.

use std::sync::{Mutex, PoisonError};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

type Attempt<C, E> = Shared<BoxFuture<'static, Result<C, E>>>;

pub struct LazyConnection<C, E>(Mutex<Option<Attempt<C, E>>>);

impl<C: Clone, E: Clone> LazyConnection<C, E> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Returns the last connection if it is `usable`, and otherwise connects again.
    pub fn get<F>(&self, usable: impl Fn(&C) -> bool, connect: impl FnOnce() -> F) -> Attempt<C, E>
    where
        F: Future<Output = Result<C, E>> + Send + 'static,
    {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|attempt| {
            attempt.peek().is_some_and(|ended| !ended.as_ref().is_ok_and(usable))
        });
        last.get_or_insert_with(|| connect().boxed().shared()).clone()
    }
}

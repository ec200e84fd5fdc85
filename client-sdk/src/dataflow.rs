//! Handlers made of two functions: one that fetches items, and one that processes them.
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use taskbell::{Client, Context, Outcome, Stop, Task, Worker, dataflow};
//! # #[derive(Clone, serde::Serialize, serde::Deserialize)] struct Remind;
//! # impl Task for Remind { const TYPE: &'static str = "remind"; }
//! async fn fetch(db: Arc<sqlx::MySqlPool>, cx: Context, _: Remind) -> Result<Vec<i64>, Stop> {
//!     let unsent = "SELECT id FROM reminder WHERE NOT sent AND id % ? = ? LIMIT 100";
//!     let query = sqlx::query_scalar(unsent).bind(cx.shard().count).bind(cx.shard().index);
//!     Ok(query.fetch_all(&*db).await?)
//! }
//!
//! async fn process(_: Arc<sqlx::MySqlPool>, cx: Context, ids: Vec<i64>) -> Outcome {
//!     let mut tx = cx.transaction::<sqlx::MySql>().await?;
//!     for id in ids {
//!         sqlx::query("UPDATE reminder SET sent = 1 WHERE id = ?").bind(id).execute(&mut *tx).await?;
//!     }
//!     Ok(())
//! }
//!
//! # fn build(client: Client, db: Arc<sqlx::MySqlPool>) {
//! let worker = Worker::builder(client, db).handle(dataflow::streaming(fetch, process));
//! # }
//! ```

use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;

use crate::{Context, Outcome, Stop, Task};

type HandlerFuture = Pin<Box<dyn Future<Output = Outcome> + Send>>;

/// Builds a handler that fetches once, and processes the items if there are any.
pub fn once<S, T, I, F, P>(
    fetch: impl Fn(Arc<S>, Context, T) -> F + Send + Sync + 'static,
    process: impl Fn(Arc<S>, Context, Vec<I>) -> P + Send + Sync + 'static,
) -> impl Fn(Arc<S>, Context, T) -> HandlerFuture + Send + Sync + 'static
where
    S: Send + Sync + 'static,
    T: Task + Clone,
    I: Send + 'static,
    F: Future<Output = Result<Vec<I>, Stop>> + Send + 'static,
    P: Future<Output = Outcome> + Send + 'static,
{
    flow(fetch, process, false)
}

/// Builds a handler that fetches and processes until a fetch returns nothing or the run is
/// cancelled. Each batch's writes in the run's transaction are committed before the next fetch.
pub fn streaming<S, T, I, F, P>(
    fetch: impl Fn(Arc<S>, Context, T) -> F + Send + Sync + 'static,
    process: impl Fn(Arc<S>, Context, Vec<I>) -> P + Send + Sync + 'static,
) -> impl Fn(Arc<S>, Context, T) -> HandlerFuture + Send + Sync + 'static
where
    S: Send + Sync + 'static,
    T: Task + Clone,
    I: Send + 'static,
    F: Future<Output = Result<Vec<I>, Stop>> + Send + 'static,
    P: Future<Output = Outcome> + Send + 'static,
{
    flow(fetch, process, true)
}

fn flow<S, T, I, F, P>(
    fetch: impl Fn(Arc<S>, Context, T) -> F + Send + Sync + 'static,
    process: impl Fn(Arc<S>, Context, Vec<I>) -> P + Send + Sync + 'static,
    is_streaming: bool,
) -> impl Fn(Arc<S>, Context, T) -> HandlerFuture + Send + Sync + 'static
where
    S: Send + Sync + 'static,
    T: Task + Clone,
    I: Send + 'static,
    F: Future<Output = Result<Vec<I>, Stop>> + Send + 'static,
    P: Future<Output = Outcome> + Send + 'static,
{
    let functions = Arc::new((fetch, process));
    move |state, cx, task| {
        let functions = functions.clone();
        let running = async move {
            let (fetch, process) = &*functions;
            loop {
                let items = fetch(state.clone(), cx.clone(), task.clone()).await?;
                if items.is_empty() {
                    return Ok(());
                }
                process(state.clone(), cx.clone(), items).await?;
                if !is_streaming {
                    return Ok(());
                }
                // Check first, because a batch that was cut short must not commit.
                cx.check_cancelled()?;
                cx.commit_checkpoint(None).await?;
            }
        };
        running.boxed()
    }
}

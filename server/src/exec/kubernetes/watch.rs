//! Keeps a summary of the objects that a selector matches, with one request a minute.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Error, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use taskbell_backends::backoff::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cluster::{describe, request, status_code};

const WATCH_SECONDS: u32 = 60;
/// The server ends each watch. If it has not by this time, the connection is dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after an error. The next try lists everything again.
const RETRY_DELAY: Duration = Duration::from_secs(2);
const PAGE_SIZE: u32 = 500;
const GONE: u16 = 410;

/// The name of the Job that an object belongs to, and the object's own.
type Key = (String, String);

pub struct Watched<K, T> {
    /// Returns the name of the object's Job and its summary, unless it is of no interest.
    summarize: fn(&K) -> Option<(String, T)>,
    seen: watch::Sender<BTreeMap<Key, T>>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned, T: Clone> Watched<K, T> {
    pub fn new(summarize: fn(&K) -> Option<(String, T)>) -> Self {
        Self { summarize, seen: watch::Sender::default() }
    }

    pub fn all(&self) -> Vec<T> {
        self.seen.borrow().values().cloned().collect()
    }

    pub fn of_job(&self, name: &str) -> Vec<T> {
        let seen = self.seen.borrow();
        let from = seen.range((name.to_owned(), String::new())..);
        from.take_while(|((job, _), _)| job == name).map(|(_, it)| it.clone()).collect()
    }

    /// Resolves at the first change after this call.
    pub fn changed(&self) -> impl Future<Output = ()> {
        let mut changes = self.seen.subscribe();
        async move { _ = changes.changed().await }
    }

    /// Runs until it is dropped. The summary stays as it is while the API server is down.
    pub async fn keep(&self, api: &Api<K>, selection: ListParams, mut backoff: Backoff) {
        loop {
            let Err(error) = self.list_and_watch(api, &selection, &mut backoff).await;
            // The server no longer has the changes since the last version, which is no fault.
            if status_code(&error) != Some(GONE) {
                backoff.failed(&describe(&error));
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn list_and_watch(
        &self,
        api: &Api<K>,
        selection: &ListParams,
        backoff: &mut Backoff,
    ) -> kube::Result<std::convert::Infallible> {
        let mut version = self.list(api, selection).await?;
        let parameters = WatchParams {
            label_selector: selection.label_selector.clone(),
            field_selector: selection.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        loop {
            let began = Instant::now();
            let watching = async {
                let mut events =
                    pin!(api.watch(&parameters, &version.clone()).await?.into_stream());
                while let Some(event) = events.try_next().await? {
                    version = self.apply(event)?;
                    backoff.succeeded();
                }
                Ok::<_, Error>(())
            };
            timeout(SILENCE_TIMEOUT, watching).await.unwrap_or(Ok(()))?;
            sleep_until(began + MIN_WATCH_INTERVAL).await;
        }
    }

    /// Replaces the summary, and returns its version.
    async fn list(&self, api: &Api<K>, selection: &ListParams) -> kube::Result<String> {
        let mut parameters = selection.clone().limit(PAGE_SIZE);
        let mut seen = BTreeMap::new();
        loop {
            let page = request(api.list(&parameters)).await?;
            seen.extend(page.items.iter().filter_map(|object| self.entry(object)));
            parameters.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if parameters.continue_token.is_none() {
                self.seen.send_replace(seen);
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Returns the event's version.
    fn apply(&self, event: WatchEvent<K>) -> kube::Result<String> {
        let (object, is_deleted) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
            WatchEvent::Deleted(object) => (object, true),
            WatchEvent::Bookmark(bookmark) => return Ok(bookmark.metadata.resource_version),
            WatchEvent::Error(status) => return Err(Error::Api(status)),
        };
        if let Some((key, summary)) = self.entry(&object) {
            self.seen.send_modify(|seen| match is_deleted {
                true => _ = seen.remove(&key),
                false => _ = seen.insert(key, summary),
            });
        }
        Ok(object.resource_version().unwrap_or_default())
    }

    fn entry(&self, object: &K) -> Option<(Key, T)> {
        (self.summarize)(object).map(|(job, summary)| ((job, object.name_any()), summary))
    }
}

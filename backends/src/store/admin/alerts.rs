//! Alert state that all servers share: what each channel was sent about an app, and rate limits.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::AdminStore;
use crate::store::Result;
use crate::store::tables::task_memo;
use crate::store::tables::task_memo::SharedState;

/// A value that servers share as JSON. The store does not look inside it.
pub trait SharedValue: Clone + Default + PartialEq + Serialize + DeserializeOwned {}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> SharedValue for T {}

impl AdminStore {
    /// Updates a channel's alert state. `change` gets the current time. Returns `None`, and writes
    /// nothing, if another server updated the state first.
    pub async fn update_alerts<M: SharedValue, T>(
        &self,
        channel: &str,
        change: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Option<T>> {
        self.update_shared_value(format!("alerts:{channel}"), change).await
    }

    /// Like [`update_alerts`](Self::update_alerts), for the rate limit of a bot or a webhook.
    pub async fn update_rate_limit<M: SharedValue, T>(
        &self,
        receiver: &str,
        change: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Option<T>> {
        self.update_shared_value(format!("rate:{receiver}"), change).await
    }

    pub(super) async fn update_shared_value<M: SharedValue, T>(
        &self,
        name: String,
        change: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Option<T>> {
        self.db
            .with_connection(async |db| {
                let SharedState { version, value: before } =
                    task_memo::read::<M>(db, &name).await?;
                let mut value = before.clone();
                let result = change(&mut value, db.moment().await?.now);
                if value == before {
                    return Ok(Some(result));
                }
                db.begin().await?;
                let is_written = task_memo::replace(db, &name, version, &value).await?;
                db.commit().await?;
                Ok(is_written.then_some(result))
            })
            .await
    }
}

//! What all servers share of alerts: what each channel has been told of an app, and rate limits.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::AdminStore;
use crate::store::Result;
use crate::store::tables::task_memo;
use crate::store::tables::task_memo::Memo;

/// A value that servers share as JSON. The store does not look inside it.
pub trait SharedValue: Clone + Default + PartialEq + Serialize + DeserializeOwned {}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> SharedValue for T {}

impl AdminStore {
    /// Changes a channel's account, given the time. If another server was quicker, nothing is
    /// changed and there is no answer.
    pub async fn update_alerts<M: SharedValue, T>(
        &self,
        channel: &str,
        change: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Option<T>> {
        self.update_memo(format!("alerts:{channel}"), change).await
    }

    /// The same for the rate limit of a bot or a webhook.
    pub async fn update_rate_limit<M: SharedValue, T>(
        &self,
        receiver: &str,
        change: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Option<T>> {
        self.update_memo(format!("rate:{receiver}"), change).await
    }

    async fn update_memo<M: SharedValue, T>(
        &self,
        name: String,
        change: impl FnOnce(&mut M, Timestamp) -> T,
    ) -> Result<Option<T>> {
        self.db
            .with_connection(async |db| {
                let Memo { version, value: before } = task_memo::memo::<M>(db, &name).await?;
                let mut value = before.clone();
                let answer = change(&mut value, db.moment().await?.now);
                if value == before {
                    return Ok(Some(answer));
                }
                db.begin().await?;
                let is_first = task_memo::replace_memo(db, &name, version, &value).await?;
                db.commit().await?;
                Ok(is_first.then_some(answer))
            })
            .await
    }
}

//! The console sessions that each user has signed out of, shared by all servers.

use jiff::Timestamp;
use taskbell_core::name::digest;

use super::AdminStore;
use super::alerts::SharedValue;
use crate::store::Result;
use crate::store::tables::task_memo;
use crate::store::tables::task_memo::SharedState;

fn row_name(user: &str) -> String {
    format!("sign-outs:{}", digest(&[user]))
}

impl AdminStore {
    pub async fn sign_outs<M: SharedValue>(&self, user: &str) -> Result<M> {
        let name = row_name(user);
        self.db.with_connection(async |db| Ok(task_memo::read(db, &name).await?.value)).await
    }

    /// Returns false, and adds nothing, if another server updated the list first.
    pub async fn add_sign_outs<M: SharedValue>(
        &self,
        user: &str,
        add: impl FnOnce(&mut M, Timestamp),
    ) -> Result<bool> {
        let name = row_name(user);
        self.db
            .with_connection(async |db| {
                let SharedState { version, mut value } = task_memo::read::<M>(db, &name).await?;
                add(&mut value, db.moment().await?.now);
                db.begin().await?;
                let is_written = task_memo::replace(db, &name, version, &value).await?;
                db.commit().await?;
                Ok(is_written)
            })
            .await
    }
}

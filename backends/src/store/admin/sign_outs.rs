//! The console sessions that each user has ended, which all servers share.

use jiff::Timestamp;
use taskbell_core::name::digest;

use super::AdminStore;
use super::alerts::SharedValue;
use crate::store::Result;
use crate::store::tables::task_memo;
use crate::store::tables::task_memo::Memo;

fn memo_name(user: &str) -> String {
    format!("sign-outs:{}", digest(&[user]))
}

impl AdminStore {
    pub async fn sign_outs<M: SharedValue>(&self, user: &str) -> Result<M> {
        let name = memo_name(user);
        self.db.with_connection(async |db| Ok(task_memo::memo(db, &name).await?.value)).await
    }

    /// False if another server was quicker, and nothing was added.
    pub async fn add_sign_outs<M: SharedValue>(
        &self,
        user: &str,
        add: impl FnOnce(&mut M, Timestamp),
    ) -> Result<bool> {
        let name = memo_name(user);
        self.db
            .with_connection(async |db| {
                let Memo { version, mut value } = task_memo::memo::<M>(db, &name).await?;
                add(&mut value, db.moment().await?.now);
                db.begin().await?;
                let is_first = task_memo::replace_memo(db, &name, version, &value).await?;
                db.commit().await?;
                Ok(is_first)
            })
            .await
    }
}

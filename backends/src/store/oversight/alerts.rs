//! What each channel has been told of an app, which all servers share.

use jiff::Timestamp;
use taskbell_core::alert::Account;

use super::memos::Memo;
use crate::store::{Result, Store};

impl Store {
    /// Changes a channel's account, given the time. If another server was quicker, nothing is
    /// changed and there is no answer.
    pub async fn update_alerts<T>(
        &self,
        channel: &str,
        change: impl FnOnce(&mut Account, Timestamp) -> T,
    ) -> Result<Option<T>> {
        let name = format!("alerts:{channel}");
        self.step(async |db| {
            let Memo { version, value: before } = db.memo::<Account>(&name).await?;
            let mut account = before.clone();
            let answer = change(&mut account, db.moment().await?.now);
            if account == before {
                return Ok(Some(answer));
            }
            db.begin().await?;
            let is_first = db.replace_memo(&name, version, &account).await?;
            db.commit().await?;
            Ok(is_first.then_some(answer))
        })
        .await
    }
}

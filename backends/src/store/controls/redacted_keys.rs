//! Stores the app's `redact` setting, which workers read with each claim.

use serde_json::json;
use taskbell_core::control::Control;
use taskbell_core::operation::Precondition;
use taskbell_core::redact::RedactedKeys;

use super::ControlStore;
use crate::store::Result;
use crate::store::tables::{snapshot, task_control};

impl ControlStore {
    /// Replaces the stored keys with what `change` makes of them. It writes only a difference.
    pub async fn update_redacted_keys(
        &self,
        change: impl Fn(&RedactedKeys) -> RedactedKeys,
    ) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let controls = snapshot::controls(db).await?;
                let stored = controls.redacted_keys();
                let keys = change(&stored);
                if keys == stored {
                    return Ok(());
                }
                let at = db.begin().await?;
                let has_new_keys = stored.union(&keys) != stored;
                let since = controls.redacted_since().filter(|_| !has_new_keys).unwrap_or(at.now);
                let control = Control::Redact { keys: keys.clone(), since };
                let wanted = (!keys.is_empty()).then(|| json!(control));
                let _ =
                    task_control::replace(db, control.key(), wanted, &Precondition::default(), at)
                        .await?;
                db.commit().await?;
                db.redacted_keys.set(keys);
                Ok(())
            })
            .await
    }
}

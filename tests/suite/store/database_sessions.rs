//! The sessions that Taskbell opens on the database of an app.

mod eviction;
mod settings;
mod switchover;
mod tokens;
mod zones;

use serde_json::json;

use crate::services::Database;
use crate::support::faults::one_attempt;
use crate::support::rig::Rig;

/// Returns a rig in the sample database of a test's private server.
async fn rig_at(server: &str) -> Rig {
    let rig = Rig::on(Database::at(format!("{server}/shop")), jiff::tz::Offset::UTC).await;
    Rig { broker_url: None, lock_url: None, ..rig }
}

impl Rig {
    /// Runs a task whose handler runs this statement in its transaction.
    async fn handle_sql(&self, id: &str, statement: &str) {
        self.add(id, json!({"do": [{"sql": statement}]}), one_attempt()).await;
        self.until(&format!("SELECT status >= 3 FROM Task WHERE id = '{id}'"), &["1"]).await;
        assert_eq!(self.history(id, "outcome, error").await, ["succeeded|NULL"]);
    }
}

//! The REST API of a real server.

pub mod client;
pub mod controls;
mod document;
mod orders;
mod search;
pub mod tasks;
mod why;

use crate::support::rig::Rig;

impl Rig {
    /// Returns each audit entry as `actor|action|task`, oldest first.
    pub async fn audit(&self) -> Vec<String> {
        self.sql("SELECT actor, action, taskId FROM TaskAudit ORDER BY id").await
    }
}

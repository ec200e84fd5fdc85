//! Where a task's runs wait.

use super::{Invalid, TaskRow, group, name};
use crate::limits;
use crate::name::Name;
use crate::route::{QueueKey, Route};

/// What decides where a task's runs queue: their route, mutex, priority and group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub route: Route,
    pub mutex: Option<Name>,
    pub priority: u8,
    /// Its `groupId`. Tasks without one form the group `""`.
    pub group: String,
}

impl Placement {
    pub fn queue(&self) -> QueueKey {
        (self.route.clone(), self.priority)
    }
}

impl TaskRow {
    pub fn placement(&self) -> Result<Placement, Invalid> {
        let task_type = name("type", Some(&self.task_type), limits::TYPE_CHARS)?;
        let task_type = task_type.ok_or_else(|| Invalid::new("type", "is blank"))?;
        let canary = name("canaryVersion", self.canary_version.as_deref(), limits::CANARY_CHARS)?;
        Ok(Placement {
            route: Route { task_type, canary, worker: None },
            mutex: name("mutexId", self.mutex_id.as_deref(), limits::MUTEX_CHARS)?,
            priority: self.clamped_priority(),
            group: group(self.group_id.as_deref())?.to_owned(),
        })
    }
}

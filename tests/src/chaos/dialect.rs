//! All that the harness does differently on each database engine.

mod mysql;
mod postgres;

use std::fmt;

use crate::proxy::Commit;

pub struct Dialect {
    /// The names in `scripts/stack` of the first primary and of its replica.
    pub servers: [&'static str; 2],
    /// A database that exists before the apps' do.
    pub first_database: &'static str,
    /// The URL parameter that disables TLS, so that a proxy can see a COMMIT.
    pub without_tls: &'static str,
    pub has_gap_locks: bool,
    /// Whether a primary must restart to become a replica, which closes its connections.
    pub switchover_restarts: bool,
    /// Whether `scripts/stack failover` can promote the replica of a killed primary.
    pub can_fail_over: bool,
    /// The SQLSTATE of a deadlock.
    pub deadlock: &'static str,
    pub store_commit: CommitText,
    pub handler_commit: CommitText,
    /// A commit of the Java or the Python driver.
    pub driver_commit: CommitText,

    /// Creates the table `Obstacle`, and a trigger on `Task` that locks a task's row in it and
    /// raises its error, when the task's round opens or ends. Also creates what `uncommitted_effect`
    /// and `uncommitted_mark` need.
    pub setup: &'static str,
    /// Conditions on a row `r` of `TaskRun` that show what READ UNCOMMITTED does not: that an open
    /// transaction has written the run's last effect, or its mark.
    pub uncommitted_effect: &'static str,
    pub uncommitted_mark: &'static str,

    pub json_array: &'static str,
    pub now: &'static str,
    pub microseconds_between: fn(from: &str, until: &str) -> String,
    /// `Task`, read by its primary key.
    pub tasks_by_id: &'static str,
    /// `Task` and the start of a WHERE clause, which read only the tasks that have a lane.
    pub tasks_in_lanes: &'static str,
    /// Follows an UPDATE of one row, to return `1` if it found the row.
    pub return_if_updated: &'static str,
    /// Replaces a task, given the rest of an INSERT from `INTO` on.
    pub replace: fn(id: &str, into_task: &str) -> String,
    /// An ALTER that changes nothing of importance, but needs `Task` to itself.
    pub alter: fn(revision: u32) -> String,
}

/// The arguments of `Proxy::stall_at` that keep the reply to a commit from its client.
pub type CommitText = (Commit, &'static str);

impl Dialect {
    pub fn parse(name: &str) -> Result<&'static Self, &'static str> {
        let mut all = [&mysql::DIALECT, &postgres::DIALECT].into_iter();
        all.find(|dialect| dialect.name() == name).ok_or("must be mysql or postgres")
    }

    pub fn name(&self) -> &'static str {
        self.servers[0]
    }
}

impl fmt::Debug for Dialect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

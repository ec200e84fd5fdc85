//! Checks that PostgreSQL can remove dead rows. Each claim reads past those that stay.

use taskbell_backends::store::Store;
use taskbell_backends::store::admin::{VacuumObstacle, VacuumObstacleKind as Kind};

use super::context::CHECK_DATABASE;
use super::result::CheckResult;

const CHECK: &str = "vacuum";

pub async fn check(store: &Store) -> CheckResult {
    match store.admin().vacuum_obstacles().await {
        Ok(obstacles) if obstacles.is_empty() => {
            CheckResult::ok(CHECK, "autovacuum is on, and nothing old keeps dead rows")
        }
        Ok(obstacles) => {
            let (causes, remedies): (Vec<_>, Vec<_>) = obstacles.iter().map(describe).unzip();
            let message = format!("dead rows stay, and slow the tasks down: {}", causes.join("; "));
            CheckResult::warning(CHECK, message, remedies.join("; "))
        }
        Err(error) => CheckResult::warning(CHECK, error, CHECK_DATABASE),
    }
}

/// Returns the cause and its remedy.
fn describe(VacuumObstacle { kind, name }: &VacuumObstacle) -> (String, String) {
    match kind {
        Kind::Setting => (format!("{name} is off"), format!("set {name} = on")),
        Kind::Table => (
            format!("autovacuum is off for {name}"),
            format!("ALTER TABLE {name} RESET (autovacuum_enabled)"),
        ),
        Kind::Session => (
            format!("process {name} has an old transaction"),
            format!("let it end, or SELECT pg_terminate_backend({name})"),
        ),
        Kind::Slot => (
            format!("the replication slot {name} is far behind"),
            format!(
                "end its standby's long queries, or if that is gone, \
                 SELECT pg_drop_replication_slot({name})"
            ),
        ),
        Kind::Prepared => (
            format!("the prepared transaction {name} is old"),
            format!("COMMIT PREPARED {name} or ROLLBACK PREPARED {name}"),
        ),
    }
}

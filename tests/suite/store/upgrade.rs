//! Upgrading databases that earlier releases left with work in progress. `scripts/snapshot` creates
//! them.

mod chains;
mod id_case;
mod interruptions;
mod schedules;

use std::path::Path;

use jiff::tz::Offset;
use taskbell::Scope;

use super::schema::{migrate_command, migrated, schema};
use crate::on_mysql_and_sqlite;
use crate::services::{Database, Engine};
use crate::sql::sql;
use crate::support::rig::Rig;

on_mysql_and_sqlite!(
    the_work_of_0_1_0_is_finished,
    an_upgrade_needs_yes_and_gives_a_new_databases_schema,
    what_the_user_added_outlasts_an_upgrade,
);

async fn an_upgrade_needs_yes_and_gives_a_new_databases_schema(engine: Engine) {
    let db = restored("0.1.0", engine).await;
    let before = schema(&db).await;
    let asked = migrate_command(&db, &[]).await;
    assert!(!asked.status.success() && asked.stderr.contains("--yes"), "{asked:?}");
    assert!(asked.stdout.contains("  Task: 18 rows, about 1 MiB"), "{asked:?}");
    let script = migrate_command(&db, &["--print-sql"]).await.stdout;
    // One more ALTER sets a default. With this clause, the database refuses it if it needs a copy.
    let instant = "ALTER TABLE Task ALGORITHM=INSTANT, MODIFY insertOrder";
    let script = script.replace("ALTER TABLE Task MODIFY insertOrder", instant);
    let alters_task = |sql: &&str| {
        sql.split(' ').take(3).eq(["ALTER", "TABLE", "Task"]) && !sql.starts_with(instant)
    };
    assert_eq!(script.lines().filter(alters_task).count(), 1, "{script}");
    assert_eq!(schema(&db).await, before);

    let upgraded = migrate_command(&db, &["--yes"]).await;
    assert!(upgraded.status.success(), "{upgraded:?}");
    let new = schema(&migrated(engine).await).await;
    assert_eq!(schema(&db).await, new);
    assert!(new.contains(&"oldest_release|0.2.0".into()));
    assert!(migrate_command(&db, &[]).await.stdout.contains("already up to date"));

    let by_script = restored("0.1.0", engine).await;
    sql(&by_script, &script).await;
    assert_eq!(schema(&by_script).await, new);
}

async fn what_the_user_added_outlasts_an_upgrade(engine: Engine) {
    let db = restored("0.1.0", engine).await;
    let additions = "ALTER TABLE Task ADD tenant varchar(20) DEFAULT 'a, (b';
        UPDATE Task SET tenant = 'mine' WHERE id = 'done';
        CREATE INDEX by_tenant ON Task (tenant);
        CREATE VIEW Mine AS SELECT id FROM Task WHERE tenant = 'mine';
        CREATE TABLE Note (task varchar(256) /*! COLLATE utf8mb4_general_ci */,
                           FOREIGN KEY (task) REFERENCES Task (id) ON DELETE CASCADE);
        INSERT INTO Note VALUES ('done'), ('CRON');
        CREATE TRIGGER noted AFTER INSERT ON Task FOR EACH ROW
          BEGIN INSERT INTO Note VALUES (NEW.id); END;
        DELETE FROM TaskHistory";
    sql(&db, additions).await;
    taskbell_migrations::migrate(&db.url, None).await.unwrap();

    assert_eq!(sql(&db, "SELECT * FROM Mine").await, ["done"]);
    sql(&db, "DELETE FROM Task WHERE id = 'cron'; INSERT INTO Task (id, type) VALUES ('new', 't')")
        .await;
    assert_eq!(sql(&db, "SELECT * FROM Note ORDER BY 1").await, ["done", "new"]);
    let row = sql(
        &db,
        "UPDATE Task SET options = 'o', groupId = 'g'; SELECT * FROM Task WHERE id = 'new'",
    );
    let row = row.await.concat();
    assert!(row.contains("|o|g|") && row.contains("|a, (b"), "{row}");
    assert!(schema(&db).await.concat().contains("by_tenant"));
    // Statistics remember the last history id that they counted, so the ids of deleted rows must
    // not be reused.
    let entry = "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, endedAt) \
                 VALUES ('new', 't', 0, 0, 1, 'lost', '2030-01-01'); SELECT id > 6 FROM TaskHistory";
    assert_eq!(sql(&db, entry).await, ["1"]);
}

#[tokio::test]
async fn a_foreign_key_that_a_generated_column_forbids_is_named_before_any_change() {
    for (column, action, works_on_mysql, works_on_mariadb) in [
        ("mutexId", "ON DELETE SET NULL", false, false),
        ("type", "ON UPDATE CASCADE", false, false),
        ("mutexId", "ON DELETE CASCADE", false, true),
        ("mutexId", "", true, true),
        ("description", "ON DELETE SET NULL", true, true),
    ] {
        let db = restored("0.1.0", Engine::MySql).await;
        let key = format!(
            "CREATE TABLE Name (id varchar(256) COLLATE utf8mb4_general_ci PRIMARY KEY);
             INSERT INTO Name SELECT type FROM Task UNION SELECT mutexId FROM Task WHERE mutexId IS NOT NULL;
             ALTER TABLE Task ADD description varchar(20),
               ADD CONSTRAINT mine FOREIGN KEY ({column}) REFERENCES Name (id) {action}"
        );
        sql(&db, &key).await;
        let before = schema(&db).await;
        let is_mariadb = sql(&db, "SELECT VERSION()").await[0].contains("MariaDB");
        let result = taskbell_migrations::migrate(&db.url, None).await;
        let works = if is_mariadb { works_on_mariadb } else { works_on_mysql };
        if works {
            result.unwrap();
            assert!(schema(&db).await.concat().contains("CONSTRAINT `mine`"), "{column} {action}");
        } else {
            let refusal = result.unwrap_err().to_string();
            assert!(refusal.contains(&format!("the foreign key mine has {action}")), "{refusal}");
            assert_eq!(schema(&db).await, before);
        }
    }
}

async fn the_work_of_0_1_0_is_finished(engine: Engine) {
    let mut rig = upgraded("0.1.0", engine).await;
    let states = "SELECT DISTINCT state FROM TaskRun ORDER BY 1";
    assert_eq!(rig.sql(states).await, ["delayed", "held", "leased", "limited", "parked", "queued"]);
    let last_token = rig.sql("SELECT MAX(token) FROM TaskRun").await[0].parse().unwrap();

    rig.top_settings = "history_retention = 'forever'\naudit_retention = 'forever'".into();
    rig.open_gate("go");
    let _processes = tokio::join!(
        rig.server(),
        rig.worker_with(&[("TEST_TYPES", "job,narrow,unserved,frozen")]),
        rig.worker_with(&[("TASKBELL_CANARY", "v2")]),
    );
    let unfinished = "SELECT id, status FROM Task WHERE status <> 3 ORDER BY id";
    rig.until(unfinished, &["cron|0", "failed|4", "future|0", "held|1", "invalid|5", "paused|2"])
        .await;
    let operator = rig.operator().await;
    operator.release(Scope::Type("frozen")).await.unwrap();
    assert!(rig.client().await.resume("paused").await.unwrap());
    rig.until(unfinished, &["cron|0", "failed|4", "future|0", "invalid|5"]).await;
    // The second round is one that an operator requested.
    rig.until_task("running", "3|2").await;

    let effects = rig.sql("SELECT task, round, COUNT(*) FROM Effect GROUP BY 1, 2 ORDER BY 1, 2");
    assert_eq!(
        effects.await.join(" "),
        "canary|0|1 child|0|1 cron|0|1 done|0|1 held|0|1 limited-1|0|1 limited-2|0|1 \
         locked-1|0|1 locked-2|0|1 paused|0|1 queued|0|1 retrying|0|1 running|0|3 running|1|3 \
         sharded|0|4"
    );
    assert_eq!(rig.history("retrying", "attempt, outcome").await, ["1|failed", "2|succeeded"]);
    assert_eq!(rig.history("running", "outcome").await, ["lost", "succeeded", "succeeded"]);
    let next = "SELECT CAST(nextTriggerTime AS CHAR) FROM Task WHERE id = 'cron'";
    assert_eq!(rig.sql(next).await, ["2089-12-31 16:00:00.000"]);
    assert_eq!(rig.history("canary", "canaryVersion").await, ["v2"]);
    assert!(rig.history("done", "output").await[0].contains("结算完成 🔔"));
    assert!(rig.event_log().iter().all(|entry| entry.token > last_token));
    assert_eq!(operator.rollouts().await.unwrap()[0].percent, 10);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["0"]);
}

async fn restored(release: &str, engine: Engine) -> Database {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("suite/store/upgrade").join(release);
    let db = Database::empty(engine).await;
    if let Some(file) = db.url.strip_prefix("sqlite://") {
        std::fs::copy(folder.join("sqlite.db"), file).unwrap();
    } else {
        sql(&db, &std::fs::read_to_string(folder.join("mysql.sql")).unwrap()).await;
    }
    db
}

/// Restores a release's database and migrates it, which must keep every row.
async fn upgraded(release: &str, engine: Engine) -> Rig {
    let db = restored(release, engine).await;
    let before = row_counts(&db).await;
    let rig = Rig::on(db, Offset::UTC).await;
    assert_eq!(row_counts(&rig.db).await, before);
    rig
}

async fn row_counts(db: &Database) -> Vec<String> {
    let tables = "Task TaskRun TaskHistory TaskWorker TaskLock TaskControl TaskRequest TaskLink \
                  TaskAudit TaskStat TaskMemo TaskExecutor";
    let count = |table| format!("SELECT '{table}', COUNT(*) FROM {table}");
    let counts: Vec<_> = tables.split(' ').map(count).collect();
    let counts = sql(db, &counts.join(" UNION ALL ")).await;
    assert!(!counts.iter().any(|count| count.ends_with("|0")), "{counts:?}");
    counts
}

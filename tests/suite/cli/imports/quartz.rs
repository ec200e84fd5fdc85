//! `taskbell import quartz`, on tables that Quartz has filled (tests/java/quartz-tables).

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Value, json};
use taskbell_core::rules::upcoming;
use taskbell_core::time::Moment;
use tokio::process::Command;
use url::{Position, Url};

use super::pairs;
use crate::services::{DEADLINE, Database, Engine};
use crate::sql::sql;
use crate::support::command_worker::worker;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

const JAVA_BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java/quartz-tables/target");
/// As many as the Java program prints.
const FIRE_TIMES: usize = 80;
/// The zone of the JVM, in which a daily trigger fires.
const ZONE: &str = "Europe/Paris";

const NOT_CARRIED: &str = "trigger broken: ERROR, job broken: concurrent runs, \
    job mail: concurrent runs, trigger count: MISFIRE_INSTR, trigger ctt: time zone, \
    trigger lenient: cron, trigger workdays: calendar holidays, \
    job report: concurrent runs, trigger running: TRIGGER_STATE, \
    job settle: @PersistJobDataAfterExecution, quartztables.Jobs$Broken: class, \
    quartztables.Jobs$Report: class, quartztables.Jobs$Settle: class, group eu: paused, \
    trigger running: EXECUTING, trigger custom: BLOB, trigger fiveMonths: CAL_INT, \
    trigger sevenMinutes: DAILY_I";

/// Makes 1,200 more of the one-shot trigger `once`, each with data of its own.
const MANY_ORDERS: &str = "CREATE TABLE n (n int); \
    INSERT INTO n WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 39) \
    SELECT a.n * 40 + b.n FROM s a, s b WHERE a.n < 30; \
    INSERT INTO QRTZ_TRIGGERS (SCHED_NAME, TRIGGER_NAME, TRIGGER_GROUP, JOB_NAME, JOB_GROUP, \
    NEXT_FIRE_TIME, PRIORITY, TRIGGER_STATE, TRIGGER_TYPE, START_TIME, JOB_DATA) \
    SELECT SCHED_NAME, n, 'order', JOB_NAME, JOB_GROUP, NEXT_FIRE_TIME, PRIORITY, TRIGGER_STATE, \
    TRIGGER_TYPE, START_TIME, CONCAT('order=', n) FROM QRTZ_TRIGGERS, n WHERE TRIGGER_NAME = 'once'; \
    INSERT INTO QRTZ_SIMPLE_TRIGGERS SELECT 'shop', n, 'order', 0, 0, 0 FROM n";

/// Returns Quartz's database, and the fire times that it plans for each trigger.
async fn filled_by_quartz(
    engine: Engine,
    prefix: &str,
) -> (Database, BTreeMap<String, Vec<Timestamp>>) {
    let db = Database::empty(engine).await;
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    java.arg(format!("-Duser.timezone={ZONE}"));
    java.args(["-cp", &format!("{JAVA_BUILD}/classes:{JAVA_BUILD}/lib/*"), "quartztables.Main"]);
    java.args([&jdbc_url(&db), prefix]).kill_on_drop(true);
    let output = tokio::time::timeout(DEADLINE, java.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let trigger = |line: &str| {
        let mut words = line.split(' ');
        (words.next().unwrap().to_owned(), words.map(|time| time.parse().unwrap()).collect())
    };
    (db, String::from_utf8(output.stdout).unwrap().lines().map(trigger).collect())
}

fn jdbc_url(db: &Database) -> String {
    if db.engine() == Engine::MySql {
        return format!("jdbc:{}?sslMode=DISABLED", db.url);
    }
    let url = Url::parse(&db.url).unwrap();
    let (address, password) = (&url[Position::BeforeHost..], url.password().unwrap_or_default());
    format!("jdbc:postgresql://{address}?user={}&password={password}", url.username())
}

fn shell(rig: &Rig, quartz: &Database) -> Shell {
    let mut shell = Shell::on_database(rig);
    shell.0.push(("QUARTZ_DATABASE_URL", quartz.url.clone()));
    shell
}

/// The fire times of the tasks that were made from each trigger.
async fn fire_times(rig: &Rig) -> BTreeMap<String, Vec<Timestamp>> {
    let (store, mut all) = (rig.store().await, BTreeMap::<_, Vec<_>>::new());
    for id in rig.sql("SELECT id FROM Task WHERE id NOT IN ('manual', 'mail:eu.overdue')").await {
        let task = store.admin().task(&id).await.unwrap();
        let at = Moment { now: Timestamp::now(), column_zone: Offset::UTC };
        let trigger = id.rsplit([':', '.']).next().unwrap().split('-').next().unwrap();
        let times = all.entry(trigger.to_owned()).or_default();
        times.extend(upcoming(&task, &[], at, FIRE_TIMES).unwrap());
        times.sort();
        times.truncate(FIRE_TIMES);
    }
    all
}

#[tokio::test]
async fn tables_on_mysql_are_imported() {
    tasks_fire_when_quartz_would_and_run_with_their_data(Engine::MySql).await;
}

#[tokio::test]
async fn tables_on_postgres_are_imported() {
    tasks_fire_when_quartz_would_and_run_with_their_data(Engine::Postgres).await;
}

async fn tasks_fire_when_quartz_would_and_run_with_their_data(source: Engine) {
    let (rig, (quartz, planned)) =
        tokio::join!(Rig::new(Engine::Sqlite), filled_by_quartz(source, "QRTZ_"));
    let shell = shell(&rig, &quartz);
    let import = format!("import quartz --zone {ZONE} --start now");
    let stderr = shell.exits(5, &import, &[]).await.stderr;
    assert!(stderr.contains("--scheduler: choose one of legacy, shop"), "{stderr}");
    let import = format!("{import} --scheduler shop");
    let stderr = shell.exits(5, &import, &[]).await.stderr;
    assert!(stderr.contains("error: trigger fiveMonths: CAL_INT"), "{stderr}");
    let import = format!("{import} --skip-invalid");
    shell.ok(&format!("{import} --dry-run")).await;
    assert_eq!(rig.imported_state().await, [[""; 0]; 3]);

    let report = shell.json(&import).await;
    assert_eq!(pairs(&report["not_carried"], ["place", "setting"]).join(", "), NOT_CARRIED);
    let ours = fire_times(&rig).await;
    let left_out = Vec::from_iter(planned.keys().filter(|name| !ours.contains_key(*name)));
    assert_eq!(left_out, ["custom", "fiveMonths", "overdue", "running", "sevenMinutes"]);
    for (trigger, times) in &ours {
        // A cron has no milliseconds, where a calendar-interval trigger keeps those of its start.
        let is_rounded = ["day", "week", "quarter"].contains(&trigger.as_str());
        let unit = if is_rounded { 1000 } else { 1 };
        let in_units = |times: &[Timestamp]| {
            Vec::from_iter(times.iter().map(|time| time.as_millisecond() / unit))
        };
        let expected = &planned[trigger];
        assert!(in_units(times) == in_units(expected), "{trigger}: {times:?}\n{expected:?}");
    }

    assert_eq!(
        rig.sql("SELECT id FROM Task WHERE status = 2 ORDER BY id").await.join(" "),
        "broken mail:eu.inGroup mail:eu.overdue mail:paused report:workdays settle:pausedBlocked"
    );
    let some = "SELECT id, type, priority, mutexId, timeZoneId, options FROM Task WHERE id IN \
        ('manual', 'report:ctt', 'report:dst', 'report:lenient', 'report:prc', 'settle:blocked') \
        ORDER BY id";
    assert_eq!(
        rig.sql(some).await,
        [
            r#"manual|Report|2|NULL|Europe/Paris|{"failover":false,"max_attempts":1}"#,
            r#"report:ctt|Report|2|NULL|Asia/Shanghai|{"description":"日报","failover":false,"max_attempts":1,"misfire":"all"}"#,
            r#"report:dst|Report|4|NULL|America/New_York|{"description":"日报","failover":false,"max_attempts":1,"misfire":"once"}"#,
            r#"report:lenient|Report|0|NULL|UTC|{"description":"日报","failover":false,"max_attempts":1,"misfire":"once"}"#,
            r#"report:prc|Report|2|NULL|PRC|{"description":"日报","failover":false,"max_attempts":1,"misfire":"skip"}"#,
            r#"settle:blocked|Settle|2|settle|GMT+08:00|{"failover":true,"max_attempts":1,"misfire":"once"}"#,
        ]
    );
    let before = rig.imported_state().await;
    assert!(shell.ok(&import).await.ends_with("\n0 created, 29 unchanged\n"));
    assert_eq!(rig.imported_state().await, before);

    let handler = "[handlers.Report]\ncommand = ['sh', '-c', 'printf %s \"$0\" > payload']";
    let (_server, _worker) = (rig.server().await, worker(&rig, handler, &[]).await);
    shell.ok("task resume mail:eu.overdue").await;
    let history = "SELECT taskId, outcome FROM TaskHistory ORDER BY taskId";
    rig.until(history, &["mail:eu.overdue|succeeded"]).await;
    shell.ok("task run report").await;
    rig.until(history, &["mail:eu.overdue|succeeded", "report|succeeded"]).await;
    let payload = std::fs::read(rig.folder.join("payload")).unwrap();
    let payload: Value = serde_json::from_slice(&payload).unwrap();
    assert_eq!(payload["data"], json!({"region": "north", "to": " 财务😀 é=\\u0041:#\n\t "}));
}

#[tokio::test]
async fn serialized_data_is_listed_and_tables_may_have_other_names() {
    let (rig, (quartz, _)) =
        tokio::join!(Rig::new(Engine::Sqlite), filled_by_quartz(Engine::MySql, "JOBS_"));
    for table in sql(&quartz, "SHOW TABLES").await {
        sql(&quartz, &format!("RENAME TABLE {table} TO {}", table.to_lowercase())).await;
    }
    let (shell, import) = (shell(&rig, &quartz), "import quartz --start now --scheduler Legacy");
    let stderr = shell.exits(3, import, &[]).await.stderr;
    assert!(stderr.contains("no QRTZ_JOB_DETAILS; --table-prefix can be: jobs_"), "{stderr}");

    let report = shell.json(&format!("{import} --table-prefix JOBS_")).await;
    let mut notes = pairs(&report["not_carried"], ["place", "setting"]);
    notes.retain(|note| note.ends_with("JOB_DATA"));
    assert_eq!(notes, ["trigger order: JOB_DATA", "job full: JOB_DATA"]);
    assert!(!report.to_string().contains("hunter2"), "{report}");
    assert_eq!(
        rig.imported("status, dataMap").await,
        ["empty|0|NULL", "empty:order|2|NULL", "full|2|NULL"]
    );
}

#[tokio::test]
async fn more_triggers_than_fit_a_request_are_imported_and_pruned() {
    let (rig, (quartz, _)) = tokio::join!(Rig::mysql(), filled_by_quartz(Engine::MySql, "QRTZ_"));
    sql(&quartz, MANY_ORDERS).await;
    let end_odd_ones = "UPDATE QRTZ_TRIGGERS SET TRIGGER_STATE = 'COMPLETE' \
        WHERE TRIGGER_NAME IN ('custom', 'fiveMonths', 'sevenMinutes')";
    sql(&quartz, end_odd_ones).await;
    let (shell, import) =
        (shell(&rig, &quartz), "import quartz --zone UTC --paused --scheduler shop");
    let orders = "SELECT COUNT(*), COUNT(DISTINCT dataMap), MIN(id) FROM Task \
        WHERE id LIKE 'report:order.%' AND status = 2";
    shell.ok(import).await;
    assert_eq!(rig.sql(orders).await, ["1200|1200|report:order.0"]);

    let rename =
        |table| format!("UPDATE {table} SET TRIGGER_NAME = 'new' WHERE TRIGGER_NAME = '0'");
    let renames = ["QRTZ_TRIGGERS", "QRTZ_SIMPLE_TRIGGERS"].map(rename).join("; ");
    sql(&quartz, &format!("SET foreign_key_checks = 0; {renames}")).await;
    let stderr = shell.exits(6, import, &[]).await.stderr;
    assert!(stderr.contains("report:order.0 is no longer in the source"), "{stderr}");
    let stdout = shell.ok(&format!("{import} --prune")).await;
    assert!(stdout.contains("\n1 created, ") && stdout.ends_with(" unchanged, 1 deleted\n"));
    assert_eq!(rig.sql(orders).await, ["1200|1200|report:order.1"]);
}

//! `taskbell import xxl-job`, which reads XXL-JOB's tables.

use serde_json::Value;

use super::pairs;
use crate::services::{Database, Engine};
use crate::sql::sql;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

/// Job 2's next time is at 7 seconds past a minute.
const TABLES: &str = r#"
CREATE TABLE xxl_job_group (id int PRIMARY KEY, app_name varchar(64), address_type tinyint);
INSERT INTO xxl_job_group VALUES (1, 'billing', 0), (2, 'mail', 1);
CREATE TABLE xxl_job_info (
  id int PRIMARY KEY, job_group int DEFAULT 1, job_desc varchar(255), author varchar(64),
  alarm_email varchar(255), schedule_type varchar(50) DEFAULT 'CRON',
  schedule_conf varchar(128) DEFAULT '0 0 3 * * ?', misfire_strategy varchar(50),
  executor_route_strategy varchar(50), executor_handler varchar(255) DEFAULT 'run',
  executor_param varchar(512), executor_block_strategy varchar(50),
  executor_timeout int DEFAULT 0, executor_fail_retry_count int DEFAULT 0,
  glue_type varchar(50) DEFAULT 'BEAN', glue_source mediumtext, child_jobid varchar(255),
  trigger_status tinyint DEFAULT 1, trigger_next_time bigint DEFAULT 0, tenant int
) CHARSET utf8mb4;
INSERT INTO xxl_job_info (id, job_desc, author, alarm_email, misfire_strategy, child_jobid,
  executor_route_strategy, executor_param, executor_timeout, executor_fail_retry_count) VALUES
  (1, '对账', 'ops', 'ops@example.com', 'FIRE_ONCE_NOW', '2, 3', 'SHARDING_BROADCAST', ' "a" ', 90, 2);
INSERT INTO xxl_job_info (id, job_group, schedule_type, schedule_conf, trigger_status,
  trigger_next_time, child_jobid) VALUES
  (2, 2, 'FIX_RATE', '60', 1, 1800000007000, NULL), (3, 1, 'NONE', NULL, 0, 0, NULL),
  (4, 1, 'CRON', '0 0 4 * * ?', 0, 0, '4'), (5, 1, 'CRON', '0 0 0 1 1 ? 2019', 0, 0, NULL),
  (6, 9, 'NONE', NULL, 0, 0, NULL), (7, 1, 'CRON', 'soon', 0, 0, NULL);
INSERT INTO xxl_job_info (id, glue_type, glue_source, executor_handler, executor_param) VALUES
  (8, 'GLUE_SHELL', 'hunter2', '', ''), (9, 'BEAN', '', 'commandJobHandler', 'hunter2')"#;

const OLDER_LAYOUT: &str = "DELETE FROM xxl_job_info WHERE id NOT IN (2, 4); \
    ALTER TABLE xxl_job_info CHANGE schedule_conf job_cron varchar(128), DROP schedule_type, \
    DROP misfire_strategy";

#[tokio::test]
async fn bean_jobs_of_each_layout_become_tasks_for_their_executors() {
    let (rig, xxl) = tokio::join!(Rig::new(Engine::Sqlite), Database::empty(Engine::MySql));
    let (shell, url) = (Shell::beside(&rig), rig.file("url", format!("{}\r\n", xxl.url)));
    let import = async |code, flags: &str| {
        let line = format!("import xxl-job --zone GMT+8 --start 2090-01-01 {flags} --from-file");
        shell.exits(code, &line, &[&url]).await
    };
    assert!(import(3, "--json").await.stderr.contains("it has no xxl_job_info"));
    sql(&xxl, TABLES).await;
    assert!(import(5, "--json").await.stderr.contains("job 7: cron: "));
    assert_eq!(rig.imported_state().await, [[""; 0]; 3]);

    let stdout = import(0, "--json --skip-invalid").await.stdout;
    assert!(!stdout.contains("hunter2"), "{stdout}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        pairs(&report["not_carried"], ["place", "setting"]).join(", "),
        "xxl_job_info: tenant, job 1: child_jobid, job 1: alarm_email, job 2: one id, \
         job 2: address_type, job 4: child_jobid of 4, job 5: cron, job 6: job_group, \
         job 8: glue_type, job 9: executor_handler, job 7: cron"
    );
    assert_eq!(
        rig.imported("type, status, cronString, nextTriggerTime, dataMap, options").await,
        [
            r#"run-1|billing|0|0 0 3 * * ?|2089-12-31 19:00:00.000|{"handler":"run","param":" \"a\" "}|{"description":"对账 (ops)","max_attempts":3,"misfire":"once","shards":"broadcast","timeout":"1m 30s"}"#,
            r#"run-2|mail|0|@every 60s|2089-12-31 16:00:07.000|{"handler":"run"}|{"failover":false,"max_attempts":1,"misfire":"skip"}"#,
            r#"run-2-after-1|mail|0|NULL|2089-12-31 16:00:00.000|{"handler":"run"}|{"after":["run-1"],"failover":false,"max_attempts":1}"#,
            r#"run-3|billing|0|NULL|2089-12-31 16:00:00.000|{"handler":"run"}|{"after":["run-1"],"failover":false,"max_attempts":1}"#,
            r#"run-4|billing|2|0 0 4 * * ?|2089-12-31 20:00:00.000|{"handler":"run"}|{"failover":false,"max_attempts":1,"misfire":"skip"}"#,
            r#"run-5|billing|2|NULL|9000-01-01 00:00:00.000|{"handler":"run"}|{"failover":false,"max_attempts":1}"#,
        ]
    );

    let before = rig.imported_state().await;
    sql(&xxl, "UPDATE xxl_job_info SET trigger_next_time = trigger_next_time + 1234").await;
    sql(&xxl, "ALTER TABLE xxl_job_info CHANGE job_desc name varchar(255)").await;
    assert!(import(0, "--skip-invalid").await.stdout.ends_with("\n0 created, 6 unchanged\n"));
    sql(&xxl, OLDER_LAYOUT).await;
    assert!(import(0, "--executor Billing").await.stdout.ends_with("\n0 created, 1 unchanged\n"));
    assert_eq!(rig.imported_state().await, before);
}

//! The ids of tasks that 0.1.0 imported.

use taskbell_core::name::digest;

use crate::services::{Database, Engine};
use crate::sql::sql;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

const XXL_JOBS: &str = "CREATE TABLE xxl_job_group (id int, app_name text, address_type int); \
    INSERT INTO xxl_job_group VALUES (1, 'billing', 0), (2, 'mail', 0); \
    CREATE TABLE xxl_job_info (id int, job_group int, executor_handler text, job_cron text, \
    trigger_status int, child_jobid text); \
    INSERT INTO xxl_job_info VALUES (1, 1, 'settle', '0 0 3 * * ?', 1, '4'), \
    (2, 1, 'purge', '0 0 3 * * ?', 1, ''), (3, 1, 'audit', '0 0 3 * * ?', 1, '4'), \
    (4, 2, 'send', '', 0, '')";

/// Writes the marker that 0.1.0 left for each imported id. The task is missing if it was deleted.
async fn import_as_0_1_0(rig: &Rig, id: &str, is_deleted: bool) {
    let name = format!("import:{}", digest(&[id]));
    rig.sql(&format!("INSERT INTO TaskMemo (name, version, value) VALUES ('{name}', 1, 'true')"))
        .await;
    if !is_deleted {
        rig.sql(&format!("INSERT INTO Task (id, type, status) VALUES ('{id}', 'old', 2)")).await;
    }
}

#[tokio::test]
async fn xxl_jobs_keep_their_ids_and_children_name_them() {
    let (rig, xxl) = tokio::join!(Rig::new(Engine::Sqlite), Database::empty(Engine::MySql));
    sql(&xxl, XXL_JOBS).await;
    import_as_0_1_0(&rig, "xxl-job-1", false).await;
    import_as_0_1_0(&rig, "xxl-job-2", true).await;
    for executor in ["mail", "billing"] {
        let line = format!("import xxl-job --zone UTC --paused --executor {executor} --from");
        Shell::beside(&rig).exits(0, &line, &[&xxl.url]).await;
    }
    assert_eq!(
        rig.imported("mutexId, options ->> '$.after[0]'").await,
        [
            "audit-3|NULL|NULL",
            "send-4|send-4|xxl-job-1",
            "send-4-after-3|send-4|audit-3",
            "xxl-job-1|NULL|NULL"
        ]
    );
}

#[tokio::test]
async fn crontab_lines_keep_their_ids() {
    let rig = Rig::new(Engine::Sqlite).await;
    let id = |command| format!("{command}-{:.8}", digest(&["", command, ""]));
    import_as_0_1_0(&rig, &id("backup"), false).await;
    import_as_0_1_0(&rig, &id("purge"), true).await;
    let import = async |text: &str| {
        let line = "import crontab --zone UTC --paused";
        Shell::beside(&rig).exits(0, line, &[&rig.file("jobs", text)]).await;
        rig.sql("SELECT id FROM Task ORDER BY id").await
    };
    let text = "@daily backup\n@daily purge\n@daily report";
    assert_eq!(import(text).await, [id("backup"), "report".into()]);

    let ids = import(&format!("@hourly report --short\n{text}")).await;
    assert!(ids.len() == 3 && ids[1] == "report" && ids[2].starts_with("report-"), "{ids:?}");
}

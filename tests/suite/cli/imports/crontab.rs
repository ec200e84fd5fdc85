//! `taskbell import crontab`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use crate::on_each_engine;
use crate::process::{Process, binary, taskbell};
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::shell::{Shell, cells};

on_each_engine!(a_second_import_undoes_nothing);

const LINES: [&str; 4] = [
    "30 2 * * * /opt/backup.sh --password hunter2",
    "@daily cd /srv && ./digest.py",
    "0 9 * * mon-fri report",
    "@reboot warm-cache",
];

/// Returns the change to each task, with its id.
fn changes(stdout: &str) -> Vec<String> {
    let rows = cells(stdout).into_iter().skip(1).take_while(|line| !line.is_empty());
    let mut changes: Vec<_> =
        rows.map(|row| Vec::from_iter(row.split(' ').take(2)).join(" ")).collect();
    changes.sort();
    changes
}

async fn a_second_import_undoes_nothing(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (shell, handlers) = (Shell::beside(&rig), rig.folder.join("worker.toml"));
    let import = async |code, text: &str, flags: &str| {
        let paths = [&rig.file("jobs", text), "--handlers", handlers.to_str().unwrap()];
        shell.exits(code, &format!("import crontab {flags}"), &paths).await
    };
    let (text, flags) = (LINES.join("\n"), "--zone Asia/Tokyo --start 2090-01-01T12:00");

    for (code, more, flags, words) in [
        (5, "", "--start now", "pass --zone"),
        (5, "", "--zone UTC", "would run twice"),
        (5, "\n61 * * * * late", flags, "line 5: cron: "),
        (3, "", "--zone UTC --paused --app other", "No app is named"),
    ] {
        let stderr = import(code, &format!("{text}{more}"), flags).await.stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
    let dry = import(0, &text, "--zone UTC --dry-run").await.stdout;
    assert!(dry.contains("line 4: @reboot: the job is left out") && !dry.contains("hunter2"));
    assert!(rig.imported_state().await == [[""; 0]; 3] && !handlers.exists());

    let first = import(0, &text, flags).await.stdout;
    assert_eq!(changes(&first), ["created backup", "created digest", "created report"]);
    let (before, toml) = (rig.imported_state().await, fs::read_to_string(&handlers).unwrap());
    assert!(before[0][0].ends_with("2090-01-01 17:30:00.000"), "{before:?}");
    assert!(toml.contains("hunter2") && !format!("{before:?}{first}").contains("hunter2"));
    assert_eq!(fs::metadata(&handlers).unwrap().permissions().mode() & 0o777, 0o600);

    let shuffled = format!(
        "\u{feff}{3}\r\n# note\r\n{2}\r\n{1}\r\n{0}\r\n",
        LINES[0], LINES[1], LINES[2], LINES[3]
    );
    assert!(import(0, &shuffled, flags).await.stdout.ends_with("\n0 created, 3 unchanged\n"));
    assert_eq!(rig.imported_state().await, before);

    rig.sql(
        "UPDATE Task SET status = 2, cronString = '@hourly' WHERE id LIKE 'backup%'; \
         DELETE FROM Task WHERE id LIKE 'digest%'",
    )
    .await;
    let (edited, shorter) = (rig.imported_state().await, LINES[..2].join("\n"));
    let again = import(0, &shorter, flags).await.stdout;
    assert_eq!(changes(&again), ["gone digest", "kept backup", "orphaned report"]);
    assert_eq!(rig.imported_state().await, edited);

    import(0, &shorter, &format!("{flags} --overwrite --keep-orphans")).await;
    let tasks = rig.sql("SELECT status, cronString FROM Task ORDER BY id").await;
    assert_eq!(tasks, ["2|30 2 * * *", "0|@daily", "0|0 9 * * mon-fri"]);
    assert_eq!(fs::read_to_string(&handlers).unwrap(), toml);

    let (before, reworded) = (rig.imported_state().await, text.replace("report", "summary"));
    assert!(import(6, &reworded, flags).await.stderr.contains("may run twice"));
    assert_eq!(rig.imported_state().await, before);
    let prune = format!("{flags} --prune");
    assert!(
        import(0, &reworded, &prune).await.stdout.ends_with("1 created, 2 unchanged, 1 deleted\n")
    );
    let back = import(0, &text, &format!("{flags} --keep-orphans")).await.stdout;
    assert_eq!(changes(&back)[..2], ["created report", "orphaned summary"]);
}

#[tokio::test]
async fn a_worker_runs_a_piped_line_as_cron_would() {
    let rig = Rig::new(Engine::Sqlite).await;
    let (_server, config) = (rig.server().await, rig.folder.join("taskbell.toml"));
    let (config, home) = (config.to_str().unwrap(), rig.folder.join("home"));
    fs::create_dir(&home).unwrap();
    let line =
        r#"@yearly (echo "$WORD" $# 5\%; cat) > early; sleep 1.5 && mv early seen &%one%对账"#;
    let text = format!("CRON_TZ=UTC\nHOME={}\nWORD = 'a \"$b\"'\n{line}", home.display());

    let mut import = tokio::process::Command::new(binary("taskbell"));
    import.args(["import", "crontab", "--paused", "--config", config, "--handlers", config]);
    let piped = File::open(rig.file("jobs", text)).unwrap();
    let output = import.env_clear().stdin(piped).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");

    let _worker = Process::start("taskbell", &["worker", "--config", config, "--app", "shop"], &[]);
    let id = rig.sql("SELECT id FROM Task WHERE status = 2").await.concat();
    assert!(taskbell(&["task", "run", &id, "-c", config]).await.status.success());
    rig.until("SELECT outcome FROM TaskHistory", &["succeeded"]).await;
    assert_eq!(fs::read_to_string(home.join("seen")).unwrap(), "a \"$b\" 0 5%\none\n对账\n");
}

#[tokio::test]
async fn other_users_see_neither_variables_nor_input() {
    let rig = Rig::new(Engine::Sqlite).await;
    let crontab = rig.file("jobs", "CRON_TZ=UTC\nPGPASSWORD=hunter2\n@daily psql%hunter2");
    let (config, handlers) = (rig.configure(""), rig.file("handlers.toml", "slots = 4\n"));
    fs::set_permissions(&handlers, PermissionsExt::from_mode(0o664)).unwrap();
    let flags = ["--paused", "--config", &config, "--handlers", &handlers];
    let imported = taskbell(&[&["import", "crontab", &crontab], &flags[..]].concat()).await;
    assert!(imported.status.success(), "{imported:?}");

    let written = fs::read_to_string(&handlers).unwrap();
    let with_secrets: Vec<_> = written.lines().filter(|line| line.contains("hunter2")).collect();
    assert_eq!(with_secrets, [r#"env = ["PGPASSWORD=hunter2", "TASKBELL_INPUT=hunter2\n"]"#]);
    assert_eq!(fs::metadata(&handlers).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(imported.stderr.contains("only its owner can now read"), "{imported:?}");
}

#[tokio::test]
async fn a_users_crontab_is_not_taken_for_a_system_one_by_its_path() {
    let rig = Rig::new(Engine::Sqlite).await;
    fs::create_dir(rig.folder.join("etc")).unwrap();
    let import = async |code, text: &str, flags: &str| {
        let line = format!("import crontab --zone UTC --dry-run{flags}");
        Shell::beside(&rig).exits(code, &line, &[&rig.file("etc/crontab", text)]).await
    };
    let own = import(0, "@daily env A=1 job\n@daily cd /srv && job\n@daily $RUN job", "").await;
    assert!(
        own.stdout.contains("\"cd /srv && job\"") && !own.stdout.contains("user = "),
        "{own:?}"
    );
    assert!(import(5, "@daily report daily", "").await.stderr.contains("--no-system"));
    assert!(import(0, "@daily report daily", " --no-system").await.stdout.contains("report daily"));
}

//! Working an incident from the terminal, and exporting what `apply` reads.

use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::on_each_server_engine;
use crate::process::Process;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, ids, in_seconds};
use crate::support::shell::{Shell, cells};

on_each_server_engine!(an_operator_sees_finds_and_mends_failures);

async fn an_operator_sees_finds_and_mends_failures(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let shell = Shell::at(&api.origin, "admin");
    assert!(shell.ok("status").await.ends_with("Nothing needs attention.\n"));
    rig.add_many(
        ids("order", 30),
        json!({"do": [{"give_up": "the bank answered 503"}]}),
        json!({}),
    )
    .await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status = 4", &["30"]).await;
    assert!(
        shell
            .exits(8, "status", &[])
            .await
            .stdout
            .contains("the last rounds of 30 tasks of type `job` failed")
    );
    assert!(cells(&shell.ok("types job").await).last().unwrap().ends_with("the bank answered 503"));
    let found = shell
        .exits(0, "history --since 1h --outcome final_failures -n 2 --time-zone Asia/Shanghai", &[])
        .await;
    assert!(
        found.stdout.matches("+08:00").count() == 4 && found.stderr.contains("2 of 30 shown"),
        "{found:?}"
    );
    let in_zone = Shell([shell.0.clone(), vec![("TASKBELL_TIME_ZONE", "-03:00".into())]].concat());
    assert!(in_zone.ok("history -n 1").await.contains("-03:00"));

    rig.sql("UPDATE Task SET dataMap = '{}'").await;
    shell.exits(2, "task rerun --yes", &[]).await;
    shell.exits(2, "task rerun order1 --type job", &[]).await;
    shell.exits(5, "task rm --yes --type", &[""]).await;
    let unconfirmed = shell.exits(5, "task rerun --type job --state failed", &[]).await;
    assert!(unconfirmed.stderr.contains("tasks that match: 30") && rig.audit().await.is_empty());
    let done = shell.ok("task rerun --type job --state failed --since 1h --rate 500/s --yes").await;
    assert_eq!(done, "bulk action 1, done: 30 of 30 changed, 0 unchanged, 0 refused\n");
    rig.until_all_done().await;
    shell.ok("status").await;
    assert!(cells(&shell.ok("bulk").await)[1].contains("token:admin rerun done 30/30 0"));
    assert_eq!(shell.json("audit --actor admin --action rerun --since 1h").await["total"], 1);
    let trail = shell.ok("audit order1 --since 2h").await;
    assert!(trail.contains(r#"state="failed" tasks=30 type="job""#), "{trail}");
    let runs = shell.json("history --outcome final").await;
    assert_eq!(
        (&runs["total"], &shell.json("task list --search der2").await["total"]),
        (&json!(60), &json!(11))
    );
    eventually("the report has the runs", async || {
        let csv = shell.ok("report --csv --time-zone Asia/Shanghai").await;
        let runs = csv.lines().skip(1).filter(|line| line.ends_with(",Asia/Shanghai"));
        (runs.map(|line| line.split(',').nth(2).unwrap().parse::<u32>().unwrap()).sum::<u32>()
            == 60)
            .then_some(())
    })
    .await;

    // Without a server, the command runs the action itself.
    Shell::beside(&rig).exits(5, "task rm --state done --yes --no-wait", &[]).await;
    assert!(
        Shell::beside(&rig).ok("task rm --state done --yes").await.contains("30 of 30 changed")
    );
}

#[tokio::test]
async fn status_on_a_database_says_when_it_has_no_server() {
    let rig = Rig::new(Engine::Sqlite).await;
    let shell = Shell::on_database(&rig);
    let issue = async || shell.exits(8, "status", &[]).await.stdout;
    assert!(issue().await.contains("unreachable: no server has written to this database yet"));
    let server = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskMemo WHERE name = 'server-heartbeat'", &["1"]).await;
    shell.ok("status").await;
    drop(server);
    let earlier = json!(Timestamp::now() - SignedDuration::from_mins(10));
    rig.sql(&format!("UPDATE TaskMemo SET value = '{earlier}' WHERE name = 'server-heartbeat'"))
        .await;
    assert!(issue().await.contains("to this database for 10m"));
}

#[tokio::test]
async fn a_bulk_action_shows_a_progress_bar_on_a_terminal_and_outlives_ctrl_c() {
    let rig = Rig::new(Engine::Sqlite).await;
    rig.add_many(ids("a", 40), json!({}), json!({"nextTriggerTime": "2090-01-01"})).await;
    let args = ["task", "pause", "--type=job", "--rate=1/h", "--yes"];
    let mut command =
        Process::start_on_terminal("taskbell", &args, &[("TASKBELL_DATABASE_URL", &rig.db.url)]);
    command.wait_for_log("░ 1/40").await;
    command.signal(Signal::SIGINT);
    assert_eq!(command.exit().await.code(), Some(1));
    command.wait_for_log("`taskbell bulk stop 1` stops it").await;

    let faster = "REPLACE(request, '1/h', '500/s')";
    rig.sql(&format!("UPDATE TaskBulk SET request = {faster}, nextAt = '{}'", in_seconds(-60)))
        .await;
    let _server = rig.server().await;
    let followed = Shell::on_database(&rig).exits(0, "bulk follow 1", &[]).await;
    assert!(
        followed.stdout.contains("40 of 40 changed") && followed.stderr.is_empty(),
        "{followed:?}"
    );
}

#[tokio::test]
async fn every_control_has_a_command() {
    let rig = Rig::new(Engine::Sqlite).await;
    let shell = Shell::beside(&rig);
    for (line, printed) in [
        ("task add a --type job --cron @daily --options {\"shards\":2}", "a"),
        ("task shard a --disable 1", "a: shard 1 disabled"),
        ("timeline", "a job @daily 1"),
        ("timeline --row-of a", "a job @daily 1"),
        ("task chain a", "a waiting"),
        ("hold job", "job: on hold"),
        ("release job", "job: released"),
        ("hold --all", "the app: on hold"),
        ("limit job 5", "job: limited to 5"),
        ("limit", "job 5"),
        ("limit job --remove", "job: limit removed"),
        (
            "calendar set work --weekend 7 --days-off 2030-10-01..2030-10-03,2030-01-01",
            "work: saved",
        ),
        ("calendar", "work 7 2030-01-01,2030-10-01..2030-10-03"),
        ("calendar rm work", "work: deleted"),
        ("rollout start v2 --percent 10 --type job", "v2: at 10%"),
        ("rollout", "v2 job 10% 0/0 0/0"),
        ("rollout abort v2", "v2: aborted"),
        ("rollout", "aborted: v2"),
        ("rollout reset v2", "v2: a canary again"),
        ("rollout end --type job", "job: unchanged"),
    ] {
        let output = cells(&shell.ok(line).await);
        assert!(output.last().unwrap().contains(printed), "{line}: {output:?}");
    }
    shell.ok("rollout start v2 --percent 10").await;
    shell.ok("rollout promote v2").await;
    assert!(shell.exits(5, "rollout reset V2", &[]).await.stderr.contains("pass --yes"));
    assert_eq!(shell.ok("rollout reset v2 --yes").await, "v2: a canary again\n");
    assert!(shell.exits(5, "task cancel a", &[]).await.stderr.contains("task rm"));
    shell.exits(2, "hold", &[]).await;
    shell.ok("task pause a").await;
    assert!(shell.exits(0, "timeline --row-of a", &[]).await.stderr.contains("has no row"));
    for (line, is_unknown) in [("hold jbo", true), ("limit jbo 1", true), ("hold Job", false)] {
        assert_eq!(
            shell.exits(0, line, &[]).await.stderr.contains("no task or worker"),
            is_unknown
        );
    }
}

#[tokio::test]
async fn an_export_applies_elsewhere_with_the_same_meaning() {
    let (from, to) = (Rig::new(Engine::Sqlite).await, Rig::new(Engine::Sqlite).await);
    let file = r#"
        [calendars.work]
        weekend = []
        days_off = [2030-01-01, "2030-10-01..2030-10-07"]
        [limits]
        order.sync = 5
        [tasks."a.data"]
        type = "report"
        cron = "0 0 3 * * ?"
        time_zone = "Asia/Shanghai"
        priority = 4
        options = { calendar = "work", description = "对账 \"daily\"" }
        [tasks.a]
        type = "order.sync"
        at = 2090-01-01T00:00:00.5Z
        mutex = "books"
        data = '{"id": 123456789012345678901234567890, "note": null, "text": "${it}\n\u001b"}'
        [tasks.child]
        type = "report"
        options = { after = "a.data" }
    "#;
    let (source, target) = (Shell::beside(&from), Shell::beside(&to));
    let applied = source.exits(0, "apply", &[&from.file("tasks.toml", file)]).await.stdout;
    assert!(applied.starts_with("calendar work: set\nlimit order.sync: set\n"), "{applied}");
    from.add("ended", json!({}), json!({"status": 3})).await;
    let exported = source.ok("export").await;
    assert!(
        exported.contains("2030-10-01..2030-10-07") && !exported.contains("ended"),
        "{exported}"
    );
    let path = to.file("tasks.toml", &exported);
    assert!(
        source
            .exits(0, "apply", &[&path])
            .await
            .stdout
            .ends_with("0 created, 0 updated, 3 unchanged, 0 deleted\n")
    );
    target.exits(0, "apply --dry-run", &[&path]).await;
    assert_eq!(to.sql("SELECT COUNT(*) FROM TaskControl").await, ["0"]);
    target.exits(0, "apply", &[&path]).await;
    assert_eq!(target.ok("export").await, exported);
    assert!(
        to.sql("SELECT dataMap FROM Task WHERE id = 'a'").await[0]
            .contains("123456789012345678901234567890")
    );

    // A bad task undoes the limit too, and a file without tasks prunes none.
    target
        .exits(
            5,
            "apply",
            &[&to.file(
                "tasks.toml",
                "limits.job = 1\n[tasks.b]\ntype = 'job'\noptions = {calendar = 'no'}",
            )],
        )
        .await;
    target.exits(5, "apply --prune", &[&to.file("tasks.toml", "limits.job = 1")]).await;
    assert_eq!(target.ok("export").await, exported);
}

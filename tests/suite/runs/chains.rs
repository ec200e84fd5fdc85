//! Tasks that run after scheduled ones, once for each period.

mod edits;
mod finish_by;
mod guide;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use taskbell_tests::event_log::Entry;

use crate::on_each_engine;
use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::sql::{date_of, replace_task};
use crate::support::rig::{Rig, column};

on_each_engine!(
    each_night_is_paired_and_one_that_fails_holds_up_only_itself,
    a_backfill_runs_each_period_once_after_the_last_parent,
    a_new_or_edited_chain_runs_the_period_that_is_under_way,
);

/// The cron fields for the nights of these tests, which are in March 2020. The next fire times are
/// in 2090.
const MARCH: &str = "1-5 3 ? 2020,2090";

fn nightly(hour: u8) -> Value {
    json!({"cronString": format!("0 0 {hour} {MARCH}"), "options": {"misfire": "all"}})
}

fn at(day: u8, hour: u8) -> Timestamp {
    format!("2020-03-{day:02}T{hour:02}:00Z").parse().unwrap()
}

impl Rig {
    /// Adds `orders` at 01:00 and `refunds` at 02:00, `report` after both, and `mail` after
    /// `report`.
    async fn add_chain(&self) {
        self.add("orders", json!({}), nightly(1)).await;
        self.add("refunds", json!({}), nightly(2)).await;
        self.add("report", json!({}), json!({"options": {"after": ["orders", "refunds"]}})).await;
        self.add("mail", json!({}), json!({"options": {"after": "report"}})).await;
        self.until("SELECT COUNT(*) FROM TaskLink", &["3"]).await;
    }

    /// Makes the task run every fire time from `time` on, and waits until it reaches `round`.
    async fn run_from(&self, id: &str, time: Timestamp, round: u32) {
        let time = column(time);
        self.sql(&format!("UPDATE Task SET nextTriggerTime = '{time}' WHERE id = '{id}'")).await;
        self.until_task(id, &format!("0|{round}")).await;
    }

    /// Waits until no task has anything left to do.
    async fn until_chain_is_idle(&self) {
        let busy = "SELECT 1 FROM TaskLink WHERE fresh <> 0 UNION SELECT 1 FROM TaskRun \
                    UNION SELECT 1 FROM TaskRequest";
        self.until(busy, &[]).await;
    }

    /// Returns the days of March that the task has run for, and checks that each round followed
    /// that day's parent rounds.
    fn days_of(&self, id: &str) -> Vec<u8> {
        let day = |entry: Entry| {
            let day = entry.scheduled_at.strftime("%d").to_string().parse().unwrap();
            assert_eq!(entry.scheduled_at, at(day, 1));
            for (parent, round, time) in entry.parents {
                assert_eq!(time, Some(at(day, if parent == "refunds" { 2 } else { 1 })));
                let mut ran = self.starts(&parent).into_iter().filter(|start| start.at < entry.at);
                let last = ran.rfind(|start| Some(start.scheduled_at) == time);
                assert!(round == last.map(|start| start.round) || entry.data.contains("by hand"));
            }
            day
        };
        self.starts(id).into_iter().map(day).collect()
    }

    async fn cli(&self, words: &str) -> (Option<i32>, String) {
        let args = [words.split(' ').collect(), vec!["--database-url", &self.db.url]].concat();
        let output = taskbell(&args).await;
        (output.status.code(), output.stdout + &output.stderr)
    }
}

async fn each_night_is_paired_and_one_that_fails_holds_up_only_itself(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add_chain().await;

    // `orders` runs ahead and misses the first night. `refunds` fails on the last two nights.
    rig.sql("UPDATE Task SET status = 2 WHERE id = 'report'").await;
    rig.run_from("orders", at(2, 1), 4).await;
    operator.backfill("refunds", at(1, 0), at(3, 23)).await.unwrap();
    rig.until_task("refunds", "0|3").await;
    rig.sql(r#"UPDATE Task SET dataMap = '{"do": [{"give_up": "no"}]}' WHERE id = 'refunds'"#)
        .await;
    rig.run_from("refunds", at(4, 2), 5).await;
    rig.sql("UPDATE Task SET status = 0, dataMap = NULL").await;
    rig.until_task("mail", "0|2").await;
    rig.until_chain_is_idle().await;
    assert_eq!([rig.days_of("report"), rig.days_of("mail")], [[2, 3]; 2]);
    let skipped = "SELECT taskId, note FROM TaskHistory WHERE outcome = 'skipped' \
                   AND scheduledAt = '2020-03-04 01:00:00.000' ORDER BY id";
    let notes = [
        r#"report|it runs after "refunds", whose round failed"#,
        r#"mail|it runs after "report", whose round was skipped"#,
    ];
    assert_eq!(rig.sql(skipped).await, notes);

    let (code, why) = rig.cli("task why report").await;
    assert_eq!(code, Some(8), "{why}");
    for missing in [
        "For 2020-03-01T01:00:00Z, it needs orders of 2020-03-01T01:00:00Z.",
        "For 2020-03-04T01:00:00Z, it needs refunds of 2020-03-04T02:00:00Z, whose round 3 failed.",
        "For 2020-03-05T01:00:00Z, it needs refunds of 2020-03-05T02:00:00Z, whose round 4 failed.",
    ] {
        assert!(why.contains(missing), "{why}");
    }
    assert_eq!(why.matches("it needs").count(), 3, "{why}");

    operator.rerun("refunds", 3).await.unwrap();
    rig.until_task("mail", "0|3").await;
    // The first manual run replaces the latest round. The second has no round of the other parent
    // to pair with.
    rig.sql(r#"UPDATE Task SET dataMap = '{"by hand": 1}' WHERE id = 'report'"#).await;
    for round in ["0|7", "0|8"] {
        operator.run_now("refunds").await.unwrap();
        rig.until_task("refunds", round).await;
        rig.until_chain_is_idle().await;
    }
    assert_eq!([rig.days_of("report"), rig.days_of("mail")], [[2, 3, 4, 5]; 2]);
    assert_eq!(rig.starts("report")[3].parents[1], ("refunds".into(), Some(6), Some(at(5, 2))));

    // A child with only one parent does follow that parent's manual run.
    operator.run_now("report").await.unwrap();
    rig.until_task("mail", "0|5").await;
    let (report, mail) = (&rig.starts("report")[4], &rig.starts("mail")[4]);
    assert!(report.at.duration_since(report.scheduled_at) < SignedDuration::from_hours(1));
    assert_eq!(mail.scheduled_at, report.scheduled_at);
    assert_eq!(mail.parents, [("report".into(), Some(4), Some(report.scheduled_at))]);
}

async fn a_backfill_runs_each_period_once_after_the_last_parent(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add_chain().await;
    let backfill = async |words: &str, expected: &[u8]| {
        let (code, said) = rig.cli(&format!("task backfill {words}")).await;
        assert_eq!(code, Some(0), "{said}");
        rig.until_chain_is_idle().await;
        assert_eq!(rig.days_of("report"), expected);
    };
    backfill("orders refunds --from 2020-03-01 --until 2020-03-05", &[1, 2, 3, 4, 5]).await;
    backfill("orders --from 2020-03-01 --until 2020-03-02 --no-downstream", &[1, 2, 3, 4, 5]).await;
    backfill("report --from 2020-03-02 --until 2020-03-02", &[1, 2, 3, 4, 5, 2]).await;

    // Both parents have succeeded for this day before, and the second one's backfill is delayed.
    rig.client().await.pause("refunds").await.unwrap();
    for id in ["orders", "refunds"] {
        operator.backfill(id, at(3, 0), at(3, 23)).await.unwrap();
    }
    rig.until_task("orders", "0|8").await;
    rig.until("SELECT COUNT(*) FROM TaskRound WHERE pending = 'ready'", &["1"]).await;
    rig.sql("UPDATE TaskRound SET changedAt = '2020-01-01' WHERE pending = 'ready'").await;
    rig.run_barrier_task().await;
    rig.client().await.resume("refunds").await.unwrap();
    rig.until_chain_is_idle().await;
    assert_eq!([rig.days_of("report"), rig.days_of("mail")], [[1, 2, 3, 4, 5, 2, 3]; 2]);

    // A child that fails is rerun alone, and its own child then follows.
    let set_data = |data: Value| format!("UPDATE Task SET dataMap = '{data}' WHERE id = 'report'");
    rig.sql(&set_data(json!({"do": [{"give_up": "no"}]}))).await;
    backfill("report --from 2020-03-04 --until 2020-03-04", &[1, 2, 3, 4, 5, 2, 3, 4]).await;
    assert_eq!(rig.days_of("mail").len(), 7);
    rig.sql(&set_data(json!({}))).await;
    operator.rerun("report", 7).await.unwrap();
    rig.until_task("mail", "0|8").await;
    assert_eq!([rig.days_of("report")[8], rig.days_of("mail")[7]], [4, 4]);

    // If a backfill excluded the child, its rerun excludes the child too.
    rig.sql(r#"UPDATE Task SET dataMap = '{"do": [{"give_up": "no"}]}' WHERE id = 'refunds'"#)
        .await;
    operator.backfill_without_downstream("refunds", at(5, 0), at(5, 23)).await.unwrap();
    rig.until_task("refunds", "0|7").await;
    rig.sql("UPDATE Task SET dataMap = NULL; UPDATE TaskRound SET pending = 'waiting' WHERE taskId = 'report'").await;
    operator.rerun("refunds", 6).await.unwrap();
    rig.until_task("refunds", "0|8").await;
    rig.until_chain_is_idle().await;
    assert_eq!(rig.starts("report").len(), 9);

    // The purge deletes old rounds, except each task's last.
    rig.sql("UPDATE TaskRound SET changedAt = '2020-01-01'; DELETE FROM Task WHERE id = 'mail'")
        .await;
    rig.store().await.admin().purge_rounds(std::time::Duration::ZERO).await.unwrap();
    let day = date_of(engine, "scheduledAt");
    let left = rig.sql(&format!("SELECT taskId, {day} FROM TaskRound ORDER BY 1")).await;
    assert_eq!(left, ["orders|2020-03-05", "refunds|2020-03-05", "report|2020-03-05"]);
}

async fn a_new_or_edited_chain_runs_the_period_that_is_under_way(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add("orders", json!({}), nightly(1)).await;
    rig.add("refunds", json!({}), nightly(2)).await;
    rig.run_from("orders", at(4, 1), 2).await;
    operator.backfill("refunds", at(4, 0), at(4, 23)).await.unwrap();
    rig.until_task("refunds", "0|1").await;

    // Between 01:00 and 02:00, the child is created and the parent that has run gets a new fire
    // time.
    rig.add("once", json!({}), json!({"status": 2})).await;
    let after = json!({"options": {"after": ["orders", "refunds", "once"]}});
    rig.add("report", json!({}), after.clone()).await;
    rig.until("SELECT COUNT(linkedAt) FROM TaskLink", &["3"]).await;
    rig.sql(&format!("UPDATE Task SET cronString = '0 30 1 {MARCH}' WHERE id = 'orders'")).await;
    rig.run_from("refunds", at(5, 2), 2).await;
    rig.until("SELECT COUNT(*) FROM TaskRound WHERE pending = 'ready'", &["1"]).await;

    // The child's period survives the replacement of its row, and waits for the one-shot parent.
    let row = format!("(id, type, options) VALUES ('report', 'job', '{}')", after["options"]);
    rig.sql(&replace_task(engine, "report", &row)).await;
    rig.until("SELECT COUNT(nextTriggerTime) FROM Task WHERE id = 'report'", &["1"]).await;
    rig.until_chain_is_idle().await;
    assert!(rig.starts("report").is_empty());
    rig.client().await.resume("once").await.unwrap();
    let report = rig.until_started("report").await;
    let once = eventually("once has run", async || rig.starts("once").pop()).await;
    let parents =
        [("orders", 1, at(5, 1)), ("refunds", 1, at(5, 2)), ("once", 0, once.scheduled_at)];
    assert_eq!(report.scheduled_at, at(5, 1));
    assert_eq!(
        report.parents,
        parents.map(|(id, round, time)| (id.into(), Some(round), Some(time)))
    );
    rig.until_chain_is_idle().await;
    assert_eq!(rig.starts("report").len(), 1);

    // A period that waits for only one parent runs when that parent is removed from `after`.
    operator.backfill("refunds", at(3, 0), at(3, 23)).await.unwrap();
    rig.until("SELECT COUNT(*) FROM TaskRound WHERE pending = 'waiting'", &["1"]).await;
    rig.sql(r#"UPDATE Task SET options = '{"after": "refunds"}' WHERE id = 'report'"#).await;
    rig.until_task("report", "0|2").await;
    assert_eq!(rig.starts("report")[1].parents, [("refunds".into(), Some(2), Some(at(3, 2)))]);
    assert_eq!(rig.starts("report")[1].scheduled_at, at(3, 2));
}

//! What `NOW()` means in a handler's transaction, and in the user's triggers and columns on `Task`.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde_json::json;
use taskbell::Schedule;

use super::rig_at;
use crate::services::{Database, Engine};
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

/// How many minutes the session's zone is ahead of UTC.
const AHEAD: &str = "TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())";

impl Rig {
    /// Adds triggers that record the session's zone on each write to `Task`.
    async fn watch_zones(&self) {
        self.sql("CREATE TABLE Seen (minutes int)").await;
        for event in ["INSERT", "UPDATE"] {
            let note = format!("INSERT INTO Seen VALUES ({AHEAD})");
            self.sql(&format!(
                "CREATE TRIGGER on_{event} AFTER {event} ON Task FOR EACH ROW {note}"
            ))
            .await;
        }
    }

    /// Returns the zones of the sessions in which a client saves a task, a server opens it, and its
    /// handler writes.
    async fn zones_of_a_run(&self, client: &taskbell::Client) -> Vec<String> {
        self.sql("DELETE FROM Seen").await;
        let sql = format!("INSERT INTO Seen VALUES ({AHEAD})");
        for script in [json!({}), json!({"do": [{"sql": sql}]})] {
            client.schedule_raw("job", script, Schedule::now()).save().await.unwrap();
        }
        self.until_all_done().await;
        self.sql("SELECT DISTINCT minutes FROM Seen").await
    }
}

async fn sessions_are_ahead_by(minutes: &str, parameter: &str) {
    let mut rig = Rig::on(Database::empty(Engine::MySql).await, Offset::constant(8)).await;
    rig.sql("ALTER TABLE Task ADD updateTime datetime NULL ON UPDATE CURRENT_TIMESTAMP").await;
    rig.watch_zones().await;
    rig.db.url += if rig.db.url.contains('?') { "&" } else { "?" };
    rig.db.url += parameter;
    let _processes = rig.server_and_worker().await;
    assert_eq!(rig.zones_of_a_run(&rig.client().await).await, [minutes]);

    let is_recent = |time: &str, minutes: &str| {
        format!("TIMESTAMPDIFF(MINUTE, {time}, UTC_TIMESTAMP(3) + INTERVAL {minutes} MINUTE) = 0")
    };
    let times = [("updateTime", minutes), ("nextTriggerTime", "480"), ("h.endedAt", "0")];
    let times = times.map(|(time, minutes)| is_recent(time, minutes)).join(", ");
    let sql = format!("SELECT DISTINCT {times} FROM Task, TaskHistory AS h");
    assert_eq!(rig.sql(&sql).await, ["1|1|1"]);
}

#[tokio::test]
async fn sessions_have_the_zone_of_the_columns() {
    sessions_are_ahead_by("480", "").await;
}

#[tokio::test]
async fn the_urls_zone_wins_and_moves_none_of_taskbells_own_times() {
    sessions_are_ahead_by("-210", "timezone=-03:30").await;
}

#[tokio::test]
async fn a_named_zone_follows_daylight_saving_on_a_server_that_knows_no_names() {
    let (stack, [url]) = OwnStack::start(&["--clock"], ["mysql"]);
    let mut rig = rig_at(&url).await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM mysql.time_zone_name").await, ["0"]);
    rig.watch_zones().await;
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let soon = Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let change = zone.following(soon).next().unwrap().timestamp();
    let minutes_at = |time| (zone.to_offset(time).seconds() / 60).to_string();
    stack.jump_clock(change.as_second() - Timestamp::now().as_second() - 600).await;

    rig.db.url += "?timezone=Europe/Berlin";
    taskbell_migrations::migrate(&rig.db.url, Some(Offset::UTC)).await.unwrap();
    let (_processes, client) = tokio::join!(rig.server_and_worker(), rig.client());
    assert_eq!(rig.zones_of_a_run(&client).await, [minutes_at(soon)]);
    // Stop just short of the change, so that the sessions are open and have seen the new time when
    // it comes.
    let left = format!("SELECT {} - UNIX_TIMESTAMP()", change.as_second());
    stack.jump_clock(rig.sql(&left).await.concat().parse::<i64>().unwrap() - 4).await;
    rig.until(&format!("SELECT UNIX_TIMESTAMP() >= {}", change.as_second()), &["1"]).await;
    assert_eq!(rig.zones_of_a_run(&client).await, [minutes_at(change)]);
}

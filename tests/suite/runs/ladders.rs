//! Retry ladders.

use jiff::civil::DateTime;
use serde_json::json;

use crate::services::Engine;
use crate::support::command_worker::worker;
use crate::support::rig::Rig;

#[tokio::test]
async fn a_handlers_or_a_rows_ladder_gives_the_exact_waits_and_the_number_of_attempts() {
    let rig = Rig::new(Engine::Sqlite).await;
    let handler = "[handlers.job]\ncommand = 'false'\nbackoff = ['70ms', '30ms']";
    let _server = rig.server().await;
    let _worker = worker(&rig, handler, &[]).await;
    rig.add("handler", json!({}), json!({})).await;
    rig.add("row", json!({}), json!({"options": {"backoff": ["10ms", "50ms", "20ms"]}})).await;
    for (id, expected) in [("handler", &[70, 30][..]), ("row", &[10, 50, 20])] {
        rig.until_task(id, "4|1").await;
        let wait = |row: &String| {
            let (ended, retry) = row.split_once('|')?;
            let [ended, retry] = [ended, retry].map(|time| time.parse::<DateTime>().ok());
            Some(retry?.duration_since(ended?).as_millis())
        };
        let history = rig.history(id, "endedAt, retryAt").await;
        assert_eq!(Vec::from_iter(history.iter().filter_map(wait)), expected);
    }
}

//! Waiting for a task's result with the SDK, the API and the command line.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use taskbell::Error;

use super::{until_suspended, with_refunds};
use crate::on_each_engine;
use crate::services::{DEADLINE, Engine};
use crate::support::shell::Shell;

on_each_engine!(a_wait_gives_the_result_the_error_or_a_timeout);

async fn a_wait_gives_the_result_the_error_or_a_timeout(engine: Engine) {
    with_refunds(engine, async |rig, api, _| {
        let (client, shell) = (rig.client().await, Shell::at(&api.origin, "operator"));
        let result = async |id, timeout| client.wait_for_result::<Value>(id, timeout).await;
        assert!(matches!(result("t", DEADLINE).await, Err(Error::NoSuchTask(_))));
        api.get("tasks/t/result?wait=30s").await.expect(404);

        assert_eq!(shell.exits(10, "task add t --type job --wait 50ms", &[]).await.stdout, "");
        assert!(matches!(result("t", Duration::from_millis(30)).await, Err(Error::Timeout(_))));
        assert_eq!(api.read("tasks/t/result").await["state"], "pending");
        api.get("tasks/t/result?wait=2m").await.expect(422);

        // More requests wait than the API has connections, and it still takes the signal.
        let waits = join_all((0..8).map(|_| api.read("tasks/t/result?wait=1m")));
        let (answers, _) = tokio::join!(waits, async {
            until_suspended(rig, 1).await;
            shell.ok("task signal t bank").await
        });
        let failed = json!({"id": "t", "state": "failed", "result": null, "error": "declined"});
        assert_eq!(answers, vec![failed; 8]);
        let error = result("t", DEADLINE).await.unwrap_err();
        assert!(matches!(error, Error::TaskFailed { error: Some(text), .. } if text == "declined"));
        shell.exits(2, "task add t --type job --replace --wait", &[]).await;
        let (declined, _) =
            tokio::join!(shell.exits(9, "task add v --type job --wait", &[]), async {
                until_suspended(rig, 1).await;
                client.signal("v", "bank", ()).await.unwrap();
            });
        assert!(declined.stderr.contains("v has failed: declined"), "{declined:?}");

        // A requested rerun counts at once, although the task's status is still failed.
        api.post("tasks/t/rerun", json!({"from_start": true})).await.expect(204);
        assert_eq!(api.read("tasks/t/result").await["state"], "pending");
        client.signal("t", "bank", json!({"ok": true})).await.unwrap();
        assert_eq!(result("t", DEADLINE).await.unwrap(), json!({"ok": true}));
        let mismatch = client.wait_for_result::<u32>("t", DEADLINE).await;
        assert!(matches!(mismatch, Err(Error::Invalid(_))));

        let (printed, _) = tokio::join!(shell.ok("task add u --type job --wait"), async {
            until_suspended(rig, 1).await;
            client.signal("u", "bank", json!({"ok": true})).await.unwrap();
        });
        assert_eq!(printed, "{\"ok\":true}\n");
    })
    .await;
}

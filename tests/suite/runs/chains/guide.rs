//! Runs the files and commands in docs/guides/settlement.md, exactly as written.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use crate::process::{Process, binary};
use crate::services::eventually;
use crate::support::alert_receivers::Webhooks;
use crate::support::api::{Api, token};
use crate::support::rig::{Rig, column};

const GUIDE: &str = include_str!("../../../../docs/guides/settlement.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let blocks = GUIDE.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[tokio::test]
async fn the_nightly_settlement_works_as_the_guide_says() {
    let (rig, hooks) = tokio::join!(Rig::mysql(), Webhooks::start());
    let rig = rig.with_accounts();
    for file in blocks("python").chain(blocks("toml")) {
        let name = file.lines().next().unwrap().trim_start_matches("# ");
        std::fs::write(rig.folder.join(name), file).unwrap();
    }
    let settings = blocks("toml").next().unwrap().replace("https://hooks.example.com", &hooks.url);
    let server = rig.server_with(&settings).await;
    let url = Api::of(&server).await.origin;
    let path = format!(
        "{}:{}",
        binary("taskbell").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let start = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&rig.folder)
            .env("PATH", &path)
            .env("no_proxy", "*");
        shell.env("TASKBELL_URL", &url).env("TASKBELL_TOKEN", token("admin"));
        Process::spawn(script, shell)
    };
    let worker = start(
        "unset TASKBELL_URL TASKBELL_TOKEN; exec taskbell worker --config taskbell.toml --app shop",
    );
    worker.wait_for_log("worker has started").await;

    let mut said = Vec::new();
    for script in blocks("sh") {
        let mut shell = start(script);
        assert!(shell.exit().await.success(), "{script}\n{}", shell.log());
        said.push(shell.log());
        rig.until_chain_is_idle().await;
    }
    assert!(said[1].contains("T01:00:00+08:00, it needs refunds of "), "{}", said[1]);
    let outputs = "SELECT output FROM TaskHistory WHERE taskId = 'settle' \
                   AND outcome = 'succeeded' AND scheduledAt < '2026-11-01' ORDER BY round, shard";
    let outputs: Vec<_> =
        rig.sql(outputs).await.iter().map(|output| output.trim().to_owned()).collect();
    let after = "['orders 2026-10-08T17:00:00Z', 'refunds 2026-10-08T18:00:00Z']";
    let expected = (0..48).map(|run| format!("settle 2026-10-09 shard {} after {after}", run % 16));
    assert_eq!(outputs, Vec::from_iter(expected));

    // Make the last six nights due, and pause `refunds`.
    let since = (Timestamp::now() - SignedDuration::from_hours(6 * 24)).strftime("%F").to_string();
    let night = |hour| column(format!("{since}T{hour}:00Z").parse().unwrap());
    rig.sql(&format!(
        "UPDATE Task SET status = 2, nextTriggerTime = '{}' WHERE id = 'refunds';
         UPDATE Task SET options = JSON_SET(options, '$.shards', 1) WHERE id = 'settle';
         UPDATE Task SET nextTriggerTime = '{}' WHERE id = 'orders'",
        night(18),
        night(17),
    ))
    .await;
    let until_received = async |status: &str| {
        let expected = format!("{status} unfinished settle");
        let has_arrived =
            async || hooks.alerts("finance").into_iter().find(|alert| alert.starts_with(&expected));
        eventually(&expected, has_arrived).await
    };
    until_received("firing").await;
    let text = hooks.posts("finance")[0].body.to_string();
    assert!(text.contains("T06:00:00+08:00"), "{text}");
    let mut why = start("taskbell task why settle");
    assert_eq!(why.exit().await.code(), Some(8));
    assert!(why.log().contains("refunds, which is paused"), "{}", why.log());
    assert!(start("taskbell task resume refunds").exit().await.success());
    until_received("resolved").await;
}

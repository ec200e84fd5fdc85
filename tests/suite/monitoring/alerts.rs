//! Alerts from real servers to local receivers.

mod bots;
mod command;
mod mail;

use serde_json::json;
use taskbell_core::control::canary::Rollout;

use crate::on_each_server_engine;
use crate::proxy::Proxy;
use crate::services::{Engine, broker_url, eventually, redis_url};
use crate::support::alert_receivers::{Smtp, Webhooks};
use crate::support::rig::{Rig, ids};

on_each_server_engine!(two_servers_send_each_alert_and_its_resolution_once);

async fn two_servers_send_each_alert_and_its_resolution_once(engine: Engine) {
    let (mut rig, hooks) = tokio::join!(Rig::new(engine), Webhooks::start());
    let smtp = Smtp::start(None, false);
    rig.top_settings = "public_url = 'https://bell.example/'".into();
    let channels = [
        hooks.channel("all", "webhook", ""),
        hooks.channel("hanging", "webhook", ""),
        hooks.channel("flaky", "webhook", "kinds = ['failed']"),
        format!(
            "[alerts.mail]\ntype = 'smtp'\nurl = 'smtp://127.0.0.1:{}'\nstarttls = false\n\
             from = 'bell@example.com'\nto = ['ops@example.com']\nkinds = ['invalid']",
            smtp.port,
        ),
    ];
    // The tasks fail before any channel is configured, so that a slow machine cannot split them
    // over several alerts.
    let (first, second, _worker) =
        tokio::join!(rig.server(), rig.server(), rig.worker_with(&[("TEST_SLOTS", "250")]));
    rig.add_many(ids("t", 1000), json!({"do": [{"give_up": "no stock"}]}), json!({})).await;
    let odd_id = "a/b\r\nBcc: x@example.com";
    rig.add(odd_id, json!("{"), json!({})).await;
    rig.add("alone", json!({}), json!({"type": "new"})).await;
    for counted in [250, 500, 750, 1000] {
        let query = format!("SELECT SUM(failed) >= {counted} FROM TaskStat WHERE type = 'job'");
        rig.until(&query, &["1"]).await;
    }
    rig.configure(&channels.concat());

    let firing = ["firing failed job 1000", "firing invalid job 1", "firing no_worker new 1"];
    assert_eq!(hooks.until_alerts("all", 3).await, firing);
    rig.sql("DELETE FROM Task WHERE status <> 4").await;
    let resolved = ["resolved invalid job 1", "resolved no_worker new 1"];
    assert_eq!(hooks.until_alerts("all", 5).await, [&firing[..], &resolved].concat());
    assert_eq!(hooks.until_alerts("flaky", 3).await, [firing[0]; 3]);
    assert!(!hooks.posts("hanging").is_empty());

    let bodies: String = hooks.posts("all").iter().map(|post| post.body.to_string()).collect();
    for text in [
        "1000 rounds of type `job` failed permanently; the last: no stock",
        "\"https://bell.example/apps/shop\"",
        "\"https://bell.example/apps/shop/tasks/a%2Fb%0D%0ABcc%3A%20x%40example.com\"",
    ] {
        assert!(bodies.contains(text), "{bodies}");
    }
    let starting =
        |start| smtp.lines().into_iter().filter(|line| line.starts_with(start)).collect();
    let both = async || Some(starting("Subject")).filter(|lines: &Vec<_>| lines.len() >= 2);
    let subjects =
        ["Subject: [Taskbell] shop needs attention", "Subject: [Taskbell] resolved in shop"];
    assert_eq!(eventually("both mails have come", both).await, subjects);
    assert_eq!((starting("RCPT").len(), starting("Bcc").len()), (2, 0));
    let logs = first.log() + &second.log();
    assert!(logs.contains("answered 502") && !logs.contains("hunter2"), "{logs}");
    assert!(!logs.contains("app was changed"), "{logs}");
}

#[tokio::test]
async fn alerts_for_a_rollback_and_a_fixed_failure_go_to_their_own_apps_channel() {
    let (rig, mut other, hooks) =
        tokio::join!(Rig::new(Engine::Sqlite), Rig::new(Engine::Sqlite), Webhooks::start());
    other.app = "blog".into();
    let settings = [
        other.app_section(),
        hooks.channel("shop", "webhook", "apps = ['Shop']\nlanguage = 'zh'"),
        hooks.channel("blog", "webhook", "apps = 'blog'"),
    ];
    let settings = settings.concat();
    let canary = [("TASKBELL_CANARY", "v2")];
    let _processes =
        tokio::join!(rig.server_with(&settings), rig.worker(), rig.worker_with(&canary));
    let operator = rig.operator().await;
    operator.roll_out(Rollout::new("v2", 100).roll_back_above(0.5, 1)).await.unwrap();
    rig.add("a", json!({"do": [{"give_up": "bug"}]}), json!({})).await;
    let firing = ["firing failed job 1", "firing rolled_back \\tv2 1"];
    assert_eq!(hooks.until_alerts("shop", 2).await, firing);
    assert_eq!(hooks.posts("shop")[0].body["title"], "[Taskbell] 应用 shop 需要关注");

    rig.sql("UPDATE Task SET dataMap = NULL, status = 0").await;
    assert_eq!(hooks.until_alerts("shop", 3).await[2..], ["resolved failed job 1"]);
    assert_eq!(hooks.alerts("blog"), [""; 0]);
}

#[tokio::test]
async fn shared_services_are_reported_once_and_a_database_by_each_server() {
    let (mut rig, hooks) = tokio::join!(Rig::mysql(), Webhooks::start());
    let (blog, mut lost) = tokio::join!(Rig::new(Engine::Sqlite), Rig::mysql());
    let (broker, locks) = (Proxy::to(&broker_url()).await, Proxy::to(&redis_url()).await);
    let database = Proxy::to(&lost.db.url).await;
    rig.broker_url = Some(broker.url.clone());
    rig.lock_url = Some(locks.url.clone());
    lost.app = "lost".into();
    let settings = [
        blog.app_section().replace("apps.shop", "apps.blog"),
        lost.app_section().replace(&lost.db.url, &database.url),
        hooks.channel("ops", "webhook", ""),
    ];
    let settings = settings.concat();
    let _servers = (rig.server_with(&settings).await, rig.server_with(&settings).await);

    let proxies = [&broker, &locks, &database];
    proxies.iter().for_each(|proxy| proxy.cut());
    let alerts = |status| {
        ["broker", "database", "database", "locks"]
            .map(|service| format!("{status} unreachable {service} 1"))
    };
    assert_eq!(hooks.until_alerts("ops", 4).await, alerts("firing"));
    proxies.iter().for_each(|proxy| proxy.restore());
    assert_eq!(hooks.until_alerts("ops", 8).await, [alerts("firing"), alerts("resolved")].concat());
}

//! The rate limits and responses of chat bots and webhooks.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::support::alert_receivers::{Post, RETRY_AFTER, Webhooks};
use crate::support::rig::Rig;

/// How long an issue must last before its alert is sent.
const ALERT_DELAY: Duration = Duration::from_secs(5);

async fn app(name: &str) -> Rig {
    Rig { app: name.into(), ..Rig::new(Engine::Sqlite).await }
}

async fn add_invalid(rig: &Rig, task_type: &str) {
    rig.add(task_type, json!("{"), json!({"type": task_type})).await;
}

async fn until_received(hooks: &Webhooks, bot: &str, texts: &[String]) -> Vec<Post> {
    let said = |posts: &[Post]| posts.iter().map(|post| post.body.to_string()).collect::<String>();
    let has_all = |posts: &Vec<Post>| texts.iter().all(|text| said(posts).contains(text));
    let what = format!("{bot} has received every alert");
    let posts = eventually(&what, async || Some(hooks.posts(bot)).filter(has_all)).await;
    let said = said(&posts);
    assert!(texts.iter().all(|text| said.matches(text).count() == 1), "{said}");
    posts
}

#[tokio::test]
async fn apps_channels_and_servers_share_a_bots_limit_and_lose_no_alert() {
    let (rig, hooks) = tokio::join!(app("shop"), Webhooks::start());
    let types: Vec<_> = (10..60).map(|index| format!("kind-{index}")).collect();
    for task_type in &types {
        add_invalid(&rig, task_type).await;
    }
    let mut others = Vec::new();
    for index in 10..35 {
        others.push(app(&format!("app{index}")).await);
        add_invalid(others.last().unwrap(), "job").await;
    }
    let apps: String = others.iter().map(Rig::app_section).collect();
    let _servers = (rig.server_with(&apps).await, rig.server_with(&apps).await);
    let names: Vec<_> = others.iter().map(|rig| rig.app.as_str()).collect();
    let channel = |name: &str, url_end: &str, apps: &[&str]| {
        let url = format!("{}/dingtalk?access_token=hunter2{url_end}", hooks.url);
        format!("[alerts.{name}]\ntype = 'dingtalk'\nurl = '{url}'\napps = {apps:?}\n")
    };
    let settings = [
        apps,
        channel("first", "", &names[..12]),
        channel("second", "&from=second", &names[12..]),
        hooks.channel("hanging", "dingtalk", "apps = ['app10', 'shop']"),
        hooks.channel("slack", "slack", "apps = ['shop']"),
    ];
    let first_due = Instant::now() + ALERT_DELAY;
    rig.configure(&settings.concat());

    let titles: Vec<_> = names.iter().map(|app| format!("{app} needs attention")).collect();
    let posts = until_received(&hooks, "dingtalk", &titles).await;
    let turns = 1 + posts.last().unwrap().at.duration_since(first_due).as_secs() / 4;
    assert!(posts.len() as u64 <= turns, "{} messages in {turns} turns", posts.len());
    // Each message to the hanging bot takes 10 s to time out.
    let apart = posts[0].at.saturating_duration_since(hooks.posts("hanging")[0].at);
    assert!(apart < Duration::from_secs(8), "{apart:?}");

    let types: Vec<_> = types.iter().map(|name| format!("`{name}`")).collect();
    assert!(until_received(&hooks, "slack", &types).await.len() > 1);
}

#[tokio::test]
async fn retry_after_applies_to_every_app_and_server_but_only_to_that_receiver() {
    let (shop, blog, hooks) = tokio::join!(app("shop"), app("blog"), Webhooks::start());
    let settings = [
        blog.app_section(),
        hooks.channel("busy-hook", "webhook", ""),
        hooks.channel("busy-bot", "slack", ""),
        hooks.channel("free", "webhook", ""),
    ];
    let settings = settings.concat();
    add_invalid(&shop, "job").await;
    let first = shop.server_with(&settings).await;
    let has_both = async || (first.log().matches("answered 429").count() >= 2).then_some(());
    eventually("both receivers have asked for a pause", has_both).await;
    add_invalid(&blog, "job").await;
    let _second = shop.server_with(&settings).await;

    for name in ["busy-hook", "busy-bot"] {
        let has =
            |posts: &[Post], app| posts.iter().any(|post| post.body.to_string().contains(app));
        let has_arrived = |posts: &Vec<Post>| has(&posts[1..], "shop") && has(&posts[1..], "blog");
        let posts = eventually("both apps' alerts arrive", async || {
            Some(hooks.posts(name)).filter(has_arrived)
        })
        .await;
        let pause = posts[1].at - posts[0].at;
        assert!(pause >= RETRY_AFTER, "{name} was left alone for {pause:?}");
    }
    assert_eq!(hooks.until_alerts("free", 2).await, ["firing invalid job 1"; 2]);
}

#[tokio::test]
async fn only_a_services_own_reply_for_success_counts_as_delivered() {
    let (file, hooks) = (tempfile::NamedTempFile::new().unwrap(), Webhooks::start().await);
    let mut cases = vec![("webhook", "empty", true), ("slack", "workflow", true)];
    for service in ["slack", "dingtalk", "wecom", "feishu"] {
        cases.extend(["empty", "object", "word", "not-ok"].map(|reply| (service, reply, false)));
    }
    cases.extend([("slack", "dingtalk", false), ("dingtalk", "slack", false)]);
    cases.extend([("wecom", "feishu", false), ("feishu", "wecom", false)]);
    let channels = cases.iter().map(|(service, reply, _)| {
        let url = format!("{}/{reply}?bot={service}", hooks.url);
        format!("[alerts.{service}-{reply}]\ntype = '{service}'\nurl = '{url}'\n")
    });
    std::fs::write(&file, channels.collect::<String>()).unwrap();

    let said = taskbell(&["alert", "test", "--config", file.path().to_str().unwrap()]).await.stdout;
    for (service, reply, is_delivered) in cases {
        let line = said.lines().find(|line| line.starts_with(&format!("{service}-{reply}:")));
        assert_eq!(line.map(|line| line.contains(": sent, ")), Some(is_delivered), "{line:?}");
    }
}

//! The console of `taskbell dev`, used with the keyboard only.

use serde_json::{Value, json};

use super::browser::Browser;
use super::driver::{Driver, ZONE};
use super::locators::*;
use crate::process::Process;
use crate::support::api::Api;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const SHIFT: &str = "\u{e008}";
const ESCAPE: &str = "\u{e00c}";
const MAX_TABS: usize = 40;

impl Browser {
    /// Presses each key in turn on the focused element. Shift stays down until the end.
    async fn keys(&self, keys: &str) {
        let step = |kind, key: char| json!({"type": kind, "value": key});
        let mut steps = Vec::new();
        for key in keys.chars() {
            steps.push(step("keyDown", key));
            steps.extend((!SHIFT.contains(key)).then(|| step("keyUp", key)));
        }
        steps.extend(keys.chars().filter(|key| SHIFT.contains(*key)).map(|key| step("keyUp", key)));
        let actions = json!({"actions": [{"type": "key", "id": "keyboard", "actions": steps}]});
        self.driver.post("/actions", actions).await.unwrap();
    }

    async fn is_at(&self, locator: &str) -> bool {
        self.run("return all(it).includes(document.activeElement)", locator).await == true
    }

    async fn reach(&self, locator: &str, keys: &str) {
        for _ in 0..MAX_TABS {
            if self.is_at(locator).await {
                let outline = "return getComputedStyle(document.activeElement).outlineStyle";
                return assert_ne!(
                    self.run(outline, "").await,
                    "none",
                    "{locator} hides its focus"
                );
            }
            self.keys(keys).await;
        }
        panic!("the keyboard does not reach {locator}");
    }

    async fn enter(&self, locator: &str) {
        self.reach(locator, TAB).await;
        self.leaving(self.keys(ENTER)).await;
    }
}

#[tokio::test]
async fn the_dev_console_works_with_the_keyboard_only() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("dev.db");
    let file = file.to_str().unwrap();
    let driver = Driver::start().await;
    let arguments = ["dev", "--no-demo", "--database", file, "--listen", "127.0.0.1:0"];
    let dev = Process::start("taskbell", &arguments, &[]);
    dev.wait_for_log("Join your worker").await;
    let (log, mut api) = (dev.log(), Api::of(&dev).await);
    let printed = |label| log.split_once(label).unwrap().1.split_whitespace().next().unwrap();
    api.token = Some(printed("TASKBELL_TOKEN=").to_owned());

    let b = Browser::new(driver, &api.origin);
    b.open(printed("Open the console:").strip_prefix(&api.origin).unwrap()).await;
    b.sees("//footer", ZONE).await;
    b.sees_just(HEADING, &["Overview"]).await;
    assert_eq!(b.run("return location.pathname + location.search", "").await, "/apps/dev");

    b.reach(&summary("dev"), TAB).await;
    b.keys(ENTER).await;
    b.sees("//details[@open]", "All apps").await;
    b.keys(ESCAPE).await;
    b.sees_no("//details[@open]").await;
    b.enter(&tab("Tasks")).await;
    b.keys(&[TAB, ENTER, TAB].concat()).await;
    assert!(b.is_at(&link("New task")).await, "the first link skips to the content");
    b.enter(&link("New task")).await;
    for (label, text) in [("Task id", "hi"), ("Type", "demo.greet"), ("Data", r#"{"name":"you"}"#)]
    {
        b.reach(&field(label), TAB).await;
        b.keys(text).await;
    }
    b.enter(&button("Save")).await;
    b.sees(WHY, "It is done").await;

    b.reach(&link("Changes"), TAB).await;
    assert!(api.post("/api/v1/apps/dev/tasks/hi/run", Value::Null).await.status < 300);
    b.sees_just(&fact("Rounds"), &["2"]).await;
    assert!(b.is_at(&link("Changes")).await, "an update of the page keeps the focus");

    let back = [SHIFT, TAB].concat();
    b.reach(&tab("Tasks"), &back).await;
    b.enter(&tab("Tasks")).await;
    b.leaving(b.keys(&format!("/hi{ENTER}"))).await;
    b.sees_just(&field("Id or description"), &["hi"]).await;
    b.reach(&checkbox("hi"), TAB).await;
    b.keys(" ").await;
    b.reach(&button("Delete"), &back).await;
    let delete = async {
        b.keys(ENTER).await;
        b.answer("accept").await;
    };
    b.leaving(delete).await;
    b.sees(MAIN, "No task matches.").await;
}

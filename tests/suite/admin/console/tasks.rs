//! The pages for tasks, in the browser.

use serde_json::json;

use super::RARE_CRON;
use super::browser::Browser;
use super::driver::{Driver, ZONE};
use super::locators::*;
use crate::process::Process;
use crate::support::rig::Rig;

const LISTED_IDS: &str = "//tbody//input[@name='id']";
const FIRE_TIMES: &str = "//*[@id='fire-times']";

#[tokio::test]
async fn an_operator_finds_creates_watches_and_controls_tasks() {
    let rig = Rig::mysql().await.with_accounts();
    let (driver, (_server, api)) = tokio::join!(Driver::start(), rig.api());
    let b = Browser::new(driver, &api.origin);
    sign_in(&b).await;
    search_and_page(&b, &rig).await;
    create(&b, &rig).await;
    let _worker = watch(&b, &rig).await;
    edit(&b, &rig).await;
    act_on_one_task(&b, &rig).await;
    act_on_many_tasks(&b, &rig).await;
    read_the_audit_trail(&b).await;

    b.click(&summary("admin")).await;
    b.press(&button("Sign out")).await;
    b.open("/apps/shop/tasks").await;
    b.sees_just(HEADING, &["Sign in"]).await;
}

async fn sign_in(b: &Browser) {
    b.open("/apps/shop/tasks").await;
    b.fill(&field("User name"), "admin").await;
    b.fill(&field("Password"), "a wrong guess").await;
    b.press(&button("Sign in")).await;
    b.sees(ALERT, "The name or the password is wrong.").await;
    b.sign_in("Admin").await;
    b.sees_just(HEADING, &["Tasks"]).await;
    b.sees("//footer", ZONE).await;
}

async fn search_and_page(b: &Browser, rig: &Rig) {
    let old: Vec<_> = (10..70).map(|number| format!("old-{number}")).collect();
    rig.add_many(old.clone(), json!({}), json!({"status": 3})).await;
    rig.add("other", json!({}), json!({"status": 2})).await;
    b.fill(&field("Id or description"), "OLD-").await;
    b.press(&button("Search")).await;
    b.sees_just(LISTED_IDS, &old[..50]).await;
    b.press(&link("Next page")).await;
    b.sees_just(LISTED_IDS, &old[50..]).await;
    b.sees_no(&link("Next page")).await;

    b.fill(&field("Id or description"), "o").await;
    b.click(&(field("State") + "/option[.='Paused']")).await;
    b.press(&button("Search")).await;
    b.sees_just(LISTED_IDS, &["other"]).await;
}

async fn create(b: &Browser, rig: &Rig) {
    let (cron, times) = (field("Cron"), format!("{FIRE_TIMES}//li/time"));
    let five_from =
        |year| Vec::from_iter((year..year + 5).map(|year| format!("{year}-01-01 09:30:00")));
    b.press(&link("New task")).await;
    b.fill(&cron, "0 0 6 ? * 1").await;
    b.sees(FIRE_TIMES, "The weekday 1 means Sunday").await;
    b.fill(&cron, "0 61 9 1 1 ?").await;
    b.sees(FIRE_TIMES, "61").await;
    b.sees_no(&times).await;
    b.fill(&cron, "0 30 9 1 1 ? 2090-2099").await;
    b.sees_just(&times, &five_from(2090)).await;
    b.type_in(&cron, ",2089").await;
    b.sees_just(&times, &five_from(2089)).await;

    let script = json!({"do": [
        {"log": "first line"}, {"progress": [1, 3]}, {"gate": "half"},
        {"log": "second line"}, {"progress": [2, 3]}, {"gate": "end"},
    ]});
    let script = script.to_string();
    let typed = [("Task id", "other"), ("Type", "job"), ("Cron", RARE_CRON), ("Data", &script)];
    for (label, text) in typed {
        b.fill(&field(label), text).await;
    }
    b.press_expecting_error(&button("Save"), "A task with the id other exists already.").await;
    for (label, text) in typed {
        b.sees_just(&field(label), &[text]).await;
    }
    b.fill(&field("Task id"), "report").await;
    b.press(&button("Save")).await;
    b.sees(HEADING, "report").await;
    b.sees_just(&(fact("Next time") + "//time"), &five_from(2090)).await;
    let stored = "SELECT timeZoneId, nextTriggerTime FROM Task WHERE id = 'report'";
    rig.until(stored, &[&format!("{ZONE}|2090-01-01 01:30:00.000")]).await;
}

async fn watch(b: &Browser, rig: &Rig) -> Process {
    b.press(&button("Run now")).await;
    b.run("window.isTheSamePage = true", "").await;
    b.sees(WHY, "No stable worker serves its type").await;
    let worker = rig.worker().await;
    for (line, done, gate) in [("first line", "1", "half"), ("second line", "2", "end")] {
        b.sees("//*[@id='log-0']", line).await;
        b.sees_just("//progress[@max=3]/@value", &[done]).await;
        b.sees(WHY, "It has been running on").await;
        rig.open_gate(gate);
    }
    b.sees_just(&(section("Rounds") + "//*[@role='img']/@aria-label"), &["Succeeded"]).await;
    b.sees(WHY, "Its next round is due in").await;
    assert_eq!(b.run("return window.isTheSamePage", "").await, true);
    worker
}

async fn edit(b: &Browser, rig: &Rig) {
    b.press(&link("Edit")).await;
    b.sees_just(&field("Cron"), &[RARE_CRON]).await;
    b.fill(&field("Data"), r#"{"do": [{"gate": "one"}]"#).await;
    b.fill(&field("Mutex"), "ledger").await;
    b.press_expecting_error(&button("Save"), "data: ").await;
    b.type_in(&field("Data"), "}").await;
    b.press(&button("Save")).await;
    b.sees(&fact("Data"), r#""one""#).await;
    assert_eq!(rig.sql("SELECT mutexId FROM Task WHERE id = 'report'").await, ["ledger"]);
}

async fn backfill(b: &Browser) {
    b.click(&summary("Backfill")).await;
    // If this were read as UTC, the range would start after the first fire time.
    b.pick(&field("From"), "2020-01-01T09:00").await;
    b.pick(&field("Until"), "2021-06-01T00:00").await;
    b.press_and_confirm(&button("Start the backfill")).await;
}

async fn act_on_one_task(b: &Browser, rig: &Rig) {
    b.press(&button("Pause")).await;
    b.sees(WHY, "It is paused.").await;
    b.press(&button("Resume")).await;
    b.click(&button("Delete")).await;
    b.answer("dismiss").await;
    b.press(&button("Run now")).await;
    rig.until_task("report", "1|1").await;
    b.sees(WHY, "It has been running on").await;
    b.press_and_confirm(&button("Cancel round")).await;
    rig.until_task("report", "0|2").await;
    rig.open_gate("one");
    b.press(&button("Rerun what failed")).await;
    rig.until_task("report", "0|3").await;
    backfill(b).await;
    rig.until_task("report", "0|5").await;
    let rounds = rig.history("report", "origin, outcome").await;
    assert_eq!(rounds[1..3], ["manual|cancelled", "rerun|succeeded"]);
    assert_eq!(rounds[3..], ["backfill|succeeded"; 2]);

    b.press_and_confirm(&button("Delete")).await;
    b.sees_just(HEADING, &["Tasks"]).await;
    b.sees(NOTICE, "Tasks deleted: 1.").await;
    assert!(rig.sql("SELECT id FROM Task WHERE id = 'report'").await.is_empty());
}

async fn act_on_many_tasks(b: &Browser, rig: &Rig) {
    let ids = ["bulk-a", "bulk-b", "bulk-c"].map(String::from);
    let row = json!({"cronString": RARE_CRON, "timeZoneId": ZONE});
    rig.add_many(ids, json!({"do": [{"gate": "many"}]}), row).await;
    let choose_two = async || {
        b.click(&checkbox("bulk-a")).await;
        b.click(&checkbox("bulk-c")).await;
    };
    let two_become = async |notice, state| {
        b.sees(NOTICE, notice).await;
        let states = "SELECT status, round FROM Task WHERE id LIKE 'bulk-%' ORDER BY id";
        rig.until(states, &[state, "0|0", state]).await;
    };
    b.open("/apps/shop/tasks?search=bulk").await;
    b.press_expecting_error(&button("Pause"), "Choose some tasks first.").await;
    for (label, notice, state) in [
        ("Pause", "Tasks paused: 2.", "2|0"),
        ("Resume", "Tasks resumed: 2.", "0|0"),
        ("Run now", "Tasks asked to run now: 2.", "1|0"),
    ] {
        choose_two().await;
        b.press(&button(label)).await;
        two_become(notice, state).await;
    }
    b.click(&field("All")).await;
    b.press_and_confirm(&button("Cancel round")).await;
    two_become("Rounds cancelled: 2. Left as they were: 1, such as bulk-b", "0|1").await;
    rig.open_gate("many");
    choose_two().await;
    b.press(&button("Rerun")).await;
    two_become("Reruns asked for: 2.", "0|2").await;
    choose_two().await;
    backfill(b).await;
    two_become("Backfills asked for: 2.", "0|4").await;
    choose_two().await;
    b.press_and_confirm(&button("Delete")).await;
    b.sees_just(LISTED_IDS, &["bulk-b"]).await;
}

async fn read_the_audit_trail(b: &Browser) {
    b.press(&tab("Audit")).await;
    b.fill(&field("Task id"), "bulk-a").await;
    b.press(&button("Search")).await;
    let actions = ["Delete", "Backfill", "Rerun", "Cancel round", "Run now", "Resume", "Pause"];
    b.sees_just(&(row("admin") + "/td[3]"), &actions).await;
}

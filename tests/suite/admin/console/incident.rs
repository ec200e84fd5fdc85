//! An incident, worked from start to end in the browser, by two operators at once.

use serde_json::json;

use super::browser::Browser;
use super::driver::Driver;
use super::locators::*;
use crate::services::eventually;
use crate::support::api::Api;
use crate::support::console_client::ConsoleClient;
use crate::support::rig::{Rig, ids, in_seconds};

const TOTAL: &str = "//*[@id='total']";
const LOG: &str = "//*[@id='whole-log']";
const MATCHING: &str = "//*[@id='matching']";

#[tokio::test]
async fn an_operator_sees_finds_reads_understands_and_mends_an_incident() {
    let rig = Rig::mysql().await.with_accounts();
    let (driver, (_server, api), _worker) = tokio::join!(Driver::start(), rig.api(), rig.worker());
    let b = Browser::new(driver, &api.origin);
    b.open("/apps/shop").await;
    b.sign_in("admin").await;
    b.sees(MAIN, "Nothing needs attention.").await;
    rig.add_many(
        ids("order-", 120),
        json!({"do": [{"give_up": "the bank answered 503"}]}),
        json!({}),
    )
    .await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status = 4", &["120"]).await;

    see_and_find(&b).await;
    mend_with_another_operator(&b, &rig, &api).await;
    read_a_live_log_and_retry(&b, &rig).await;
    follow_a_chain(&b, &rig).await;
    keep_an_edit_through_an_ended_session_and_a_conflict(&b, &rig, &api).await;
    b.press(&tab("Overview")).await;
    b.sees(MAIN, "Nothing needs attention.").await;
}

async fn see_and_find(b: &Browser) {
    b.sees(&section("Needs attention"), "the last rounds of 120 tasks of type job failed").await;
    b.sees_just(&fact("Failed"), &["120"]).await;
    b.press(&(fact("Failed") + "/a")).await;
    b.sees_just(TOTAL, &["120 in all"]).await;
    b.sees("//tbody/tr[1]", "permanently").await;
    let first_page = b.run("return all('//tbody')[0].innerText", "").await;
    b.press(&link("Next page")).await;
    b.press(&link("Previous page")).await;
    assert_eq!(b.run("return all('//tbody')[0].innerText", "").await, first_page);
    b.fill(&field("Task id contains"), "DER-11 ").await;
    b.fill(&field("From"), "soon").await;
    b.press(&button("Search")).await;
    b.sees_just("//input[@aria-invalid]", &["soon"]).await;
    b.fill(&field("From"), "1h").await;
    b.press(&button("Search")).await;
    b.sees_just(TOTAL, &["11 in all"]).await;

    b.press(&tab("Overview")).await;
    b.press("(//*[local-name()='a'][@href]/*[@class='tip'])[1]").await;
    b.sees("//tbody", "the bank answered 503").await;
    b.go_back().await;
    b.press(&link("Causes →")).await;
    b.sees_just(HEADING, &["job"]).await;
    b.press(&(section("Failures by cause") + &link("120"))).await;
    b.sees_just(TOTAL, &["120 in all"]).await;
    b.go_back().await;
    b.press(&(fact("Last round failed") + "/a")).await;
}

/// Starts on the list of failed tasks.
async fn mend_with_another_operator(b: &Browser, rig: &Rig, api: &Api) {
    rig.sql("UPDATE Task SET dataMap = '{}'").await;
    let start = async |rate: &str| {
        b.run("all(it)[0].open = true", MATCHING).await;
        b.fill(&field("At most"), rate).await;
        b.press_and_confirm(&button("Count and start")).await
    };
    assert!(start("1/h").await.starts_with("Rerun: all 120 tasks that match?"));
    b.sees(MAIN, "1 / 120").await;

    let other = ConsoleClient::signed_in(api, "operator").await;
    let twice = other
        .post("/apps/shop/bulk-actions", "action=rerun&filter=state%3Dlast_failed%26type%3Djob")
        .await;
    assert!(twice.status == 409 && twice.text.contains("bulk action 1"), "{twice:?}");
    assert_eq!(other.post("/apps/shop/bulk-actions/stop", "id=1&back=/").await.status, 303);
    b.sees(MAIN, "stopped by operator").await;
    b.sees_no(&button("Stop")).await;

    // After Back, the page may still show the old total, but the prompt has the current one.
    rig.until_task("order-0", "3|2").await;
    b.go_back().await;
    assert!(start("").await.contains("all 119 tasks"));
    b.sees(MAIN, "119 changed, 0 unchanged, 0 refused").await;
    rig.until("SELECT status, round, COUNT(*) FROM Task GROUP BY 1, 2", &["3|2|120"]).await;
    b.press(&tab("Audit")).await;
    b.sees_just("//*[@data-action]", &["Rerun", "Stop", "Rerun"]).await;
    b.open("/apps/shop/tasks/order-5").await;
    b.sees(&section("Rounds"), "Mended by #1").await;
    b.sees_no(&button("Rerun what failed")).await;
}

async fn read_a_live_log_and_retry(b: &Browser, rig: &Rig) {
    let first = json!([{"lines": [0, 3]}, {"gate": "more"}, {"lines": [3, 5000]}, {"gate": "end"}, {"fail": "no"}]);
    rig.add("settle", json!({"attempts": [first]}), json!({"options": {"backoff": "1h"}})).await;
    b.open("/apps/shop/tasks/settle").await;
    b.press(&link("Whole log")).await;
    b.sees(LOG, "line 2").await;
    rig.open_gate("more");
    b.sees(LOG, "line 4999").await;
    assert_eq!(b.run("return all(it)[0].textContent.split('\\n').length", LOG).await, 5001);
    b.leaving(async { rig.open_gate("end") }).await;
    b.sees(HEADING, "Failed").await;
    b.fill(&field("Lines that contain"), "LINE 123").await;
    b.press(&button("Search")).await;
    b.sees(MAIN, "Matching lines: 11").await;
    b.press(&link("124")).await;
    b.sees("//mark", "line 123").await;
    let download = "return fetch(all(it)[0].href).then((reply) => reply.text()).then((text) => text.split('\\n').length)";
    assert_eq!(b.run(download, &link("Download")).await, 5001);

    b.press(&link("settle")).await;
    b.press(&button("Retry now")).await;
    rig.until_task("settle", "3|1").await;
}

async fn follow_a_chain(b: &Browser, rig: &Rig) {
    let node = |id| format!("//*[@data-task='{id}']");
    rig.add(
        "export",
        json!({}),
        json!({"cronString": "@every 12h", "nextTriggerTime": in_seconds(3600)}),
    )
    .await;
    rig.add("report", json!({}), json!({"options": {"after": ["export", "settle"]}})).await;
    rig.until("SELECT COUNT(*) FROM TaskLink", &["2"]).await;
    let hourly = json!({"cronString": "@hourly", "type": "sweep"});
    rig.add_many(["east".into(), "west".into()], json!({}), hourly).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE type = 'sweep' AND nextTriggerTime IS NULL", &["0"])
        .await;
    b.press(&tab("Timeline")).await;
    b.press(&link("and 1 more")).await;
    b.sees_just("//*[@class='busy']/@aria-label", &["east", "west"]).await;
    b.press(&tab("Timeline")).await;
    b.sees_just("//*[@aria-label='export']//*[local-name()='rect']/@width", &["4"; 2]).await;
    b.press(&link("export")).await;
    b.sees_just(&fact("Children"), &["report"]).await;
    b.press(&button("Pause")).await;
    b.sees(WHY, "admin paused it").await;
    b.press(&link("Graph")).await;
    b.sees(&node("export"), "Paused").await;
    b.sees(&node("settle"), "Succeeded").await;
    b.press(&node("report")).await;
    b.sees_just(&(fact("Parents") + "//a"), &["export", "settle"]).await;
}

/// Starts on a task's page.
async fn keep_an_edit_through_an_ended_session_and_a_conflict(b: &Browser, rig: &Rig, api: &Api) {
    b.press(&link("Edit")).await;
    b.fill(&field("Mutex"), "mine").await;
    b.fill(&field("Time zone"), "Mars").await;
    b.press_expecting_error(&button("Save"), "is not a time zone").await;
    b.sees_just("//input[@aria-invalid]", &["Mars"]).await;
    b.fill(&field("Time zone"), "GMT").await;

    b.driver.devtools("Network.clearBrowserCookies", json!({})).await;
    b.press_expecting_error(&button("Save"), "Your session has ended.").await;
    let own_tab = b.driver.get("/window").await.unwrap();
    b.click(&link("Sign in, in a new tab")).await;
    let new_tab = eventually("a new tab opens", async || {
        let tabs = b.driver.get("/window/handles").await.unwrap();
        tabs.as_array()?.iter().find(|tab| **tab != own_tab).cloned()
    });
    let new_tab = new_tab.await;
    b.driver.post("/window", json!({"handle": new_tab})).await.unwrap();
    b.sign_in("admin").await;
    b.driver.post("/window", json!({"handle": own_tab})).await.unwrap();

    let mut theirs = api.read("tasks/report").await["definition"].take();
    theirs["mutex"] = "theirs".into();
    api.acting_as("operator").put("tasks/report", theirs).await.expect(200);
    b.press_expecting_error(&button("Save"), r#"mutex: now "theirs", yours "mine""#).await;
    b.click(&button("Save mine anyway")).await;
    b.sees(NOTICE, "Saved.").await;
    assert_eq!(rig.sql("SELECT mutexId FROM Task WHERE id = 'report'").await, ["mine"]);
}

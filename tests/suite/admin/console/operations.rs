//! The pages for workers, rollouts, calendars and reports, in the browser.

use serde_json::json;
use taskbell::Scope;
use taskbell_tests::event_log::Event;

use super::appearance;
use super::browser::Browser;
use super::driver::Driver;
use super::locators::*;
use crate::services::Engine;
use crate::support::rig::{Rig, ids};

/// This is a single test because starting a browser takes longer than most of its parts.
#[tokio::test]
async fn an_admin_manages_the_app_on_pages_that_fit_any_text_screen_and_language() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let types = format!("job,{}", appearance::markup("type"));
    let types = [("TEST_TYPES", types.as_str())];
    let (driver, (_server, api), _stable) =
        tokio::join!(Driver::start(), rig.api(), rig.worker_with(&types));
    let b = Browser::new(driver, &api.origin);
    b.open("/apps/shop/workers").await;
    b.sign_in("admin").await;
    drain_and_enable(&b, &rig).await;
    let _canary = rig.worker_with(&[("TASKBELL_CANARY", "v2")]).await;
    roll_out(&b, &rig).await;
    edit_a_calendar(&b).await;
    read_the_report(&b).await;
    end_the_rollout(&b, &rig).await;
    appearance::markup_stays_text_and_pages_fit_a_phone(&b, &rig).await;
    appearance::theme_and_language_persist(&b).await;
}

async fn drain_and_enable(b: &Browser, rig: &Rig) {
    let worker = row(&rig.sql("SELECT id FROM TaskWorker").await.concat());
    b.press(&format!("{worker}{}", button("Drain"))).await;
    b.sees(&worker, "Drained").await;
    b.sees(&(section("By type") + &row("job")), "No worker").await;
    b.press(&format!("{worker}{}", button("Enable"))).await;
    b.sees(&worker, "Active").await;
    b.press(&button("Drain host")).await;
    b.sees(&worker, "Its host is drained").await;
    b.sees_no(&button("Enable")).await;
    b.press(&button("Enable host")).await;

    // A half-typed limit is kept, and the page says that it is out of date.
    let limit = section("By type") + &row("job") + "//input[@name='number']";
    b.fill(&limit, "7").await;
    let operator = rig.operator().await;
    operator.hold(Scope::Type("job")).await.unwrap();
    b.sees("//*[@id='paused'][not(@hidden)]", "is not updated while you type").await;
    b.sees_just(&limit, &["7"]).await;
    b.fill(&limit, "").await;
    b.press(&(section("By type") + &row("job") + &button("Release"))).await;
    rig.run_barrier_task().await;
}

async fn roll_out(b: &Browser, rig: &Rig) {
    b.press(&tab("Rollouts")).await;
    for (label, text) in [("Canary version", "v2"), ("Share", "50"), ("After attempts", "1000")] {
        b.fill(&(section("Start a rollout") + &field(label)), text).await;
    }
    b.press(&button("Start")).await;
    b.sees(&section("v2"), "50% of rounds").await;

    let before = rig.event_log().len();
    rig.add_many(ids("good", 15), json!({}), json!({})).await;
    let once = json!({"options": {"max_attempts": 1}});
    rig.add_many(ids("bad", 8), json!({"do": [{"fail": "no"}]}), once).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status < 3", &["0"]).await;
    // The canary does not serve this type, so neither side counts it.
    rig.add("apart", json!({}), json!({"type": appearance::markup("type")})).await;
    rig.until_task("apart", "3|1").await;
    let mut starts = rig.event_log().split_off(before);
    starts.retain(|entry| entry.event == Event::Started && entry.task != "apart");
    for (side, version) in [("v2", Some("v2")), ("Stable", None)] {
        let own = || starts.iter().filter(|entry| entry.canary.as_deref() == version);
        let (failures, all) =
            (own().filter(|entry| entry.task.starts_with("bad")).count(), own().count());
        assert!(0 < failures && failures < all, "{side}: {failures} of {all}");
        let rate = format!("{:.1}%", failures as f64 / all as f64 * 100.0);
        b.sees_just(&fact(side), &[rate]).await;
        b.sees(&(fact(side) + "/.."), &format!("{failures} of {all} attempts failed")).await;
    }
}

async fn end_the_rollout(b: &Browser, rig: &Rig) {
    b.press(&tab("Rollouts")).await;
    b.press_and_confirm(&button("Promote")).await;
    let prompt = b.press_and_confirm(&button("Make it a canary again")).await;
    assert!(prompt.contains("that work will wait"), "{prompt}");
    b.press_and_confirm(&button("Abort")).await;

    let stable = rig.sql("SELECT id FROM TaskWorker WHERE canaryVersion IS NULL").await.concat();
    b.press(&tab("Workers")).await;
    b.press(&(row(&stable) + &button("Drain"))).await;
    b.sees(&(section("By type") + &row("job")), "No worker").await;
    b.press(&(row(&stable) + &button("Enable"))).await;
}

async fn edit_a_calendar(b: &Browser) {
    b.press(&tab("Calendars")).await;
    b.fill(&field("Name"), "office").await;
    b.click(&field("Fri")).await;
    b.fill(&field("Holidays"), "2090-01-02..2090-01-03 someday").await;
    b.press_expecting_error(&button("Save"), "someday").await;
    b.fill(&field("Holidays"), "2090-01-02..2090-01-03").await;
    b.press(&button("Save")).await;
    b.sees_just(&(section("office") + &field("Holidays")), &["2090-01-02..2090-01-03"]).await;

    // The year begins on a Sunday.
    b.open("/apps/shop/new-task").await;
    b.fill(&field("Cron"), "0 0 9 * 1 ? 2090").await;
    b.fill(&field("Options"), r#"{"calendar": "office"}"#).await;
    let days = [4, 5, 9, 10, 11].map(|day| format!("2090-01-{day:02} 09:00:00"));
    b.sees_just("//*[@id='fire-times']//li/time", &days).await;
}

async fn read_the_report(b: &Browser) {
    b.press(&tab("Overview")).await;
    b.sees_just(&fact("Runs"), &["25"]).await;
    b.sees_just(&fact("Failed"), &["8"]).await;
    b.press(&tab("Reports")).await;
    // The runs may be split over two rows if the test crosses midnight.
    let sum = "return all(it).reduce((sum, cell) => sum + Number(cell.textContent), 0)";
    assert_eq!(b.run(sum, &(row("job") + "/td[3]")).await, 24);
    assert_eq!(b.run(sum, &(row("job") + "/td[4]")).await, 8);
    b.pick(&field("From"), "2020-01-01").await;
    b.pick(&field("Until"), "2020-01-31").await;
    b.press(&button("Show")).await;
    b.sees(MAIN, "Nothing ran on these days.").await;
}

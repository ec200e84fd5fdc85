//! Pages that are out of date, in the browser. An action applies to what the page showed, or is
//! refused.

use serde_json::{Value, json};

use super::RARE_CRON;
use super::browser::Browser;
use super::driver::Driver;
use super::locators::*;
use crate::services::Engine;
use crate::support::api::Api;
use crate::support::rig::{Rig, ids};

const CHANGED: &str = "This has changed since it was read";
const LIST: &str = "/apps/shop/tasks?search=t-";

#[tokio::test]
async fn the_console_acts_on_what_the_operator_sees() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let canary = [("TASKBELL_CANARY", "v3")];
    let (driver, (_server, api), _stable, _canary) =
        tokio::join!(Driver::start(), rig.api(), rig.worker(), rig.worker_with(&canary));
    let b = Browser::new(driver, &api.origin);
    b.open(LIST).await;
    b.sign_in("admin").await;
    checkboxes_stay_with_their_tasks(&b, &rig).await;
    an_old_list_repeats_nothing(&b, &rig).await;
    a_deleted_tasks_rounds_are_not_shown_as_anothers(&b, &rig).await;
    an_old_editor_overwrites_nothing(&b, &api).await;
    a_backfill_shows_its_rounds_first(&b, &rig).await;
    an_old_calendar_form_erases_nothing(&b, &api).await;
    an_old_limit_is_refused(&b, &api).await;
    a_rollout_is_neither_restarted_nor_replaced_unasked(&b, &rig, &api).await;
    confirmation_works_without_javascript(&b, &rig).await;
}

async fn checkboxes_stay_with_their_tasks(b: &Browser, rig: &Rig) {
    let add = async |id| rig.add(id, json!({}), json!({"cronString": RARE_CRON})).await;
    for id in ["t-b", "t-c", "t-d", "t-e"] {
        add(id).await;
    }
    b.open(LIST).await;
    for id in ["t-c", "t-e"] {
        b.click(&checkbox(id)).await;
    }
    b.press(&link("t-d")).await;
    add("t-a").await;
    b.go_back().await;
    b.sees(MAIN, "t-a").await;
    let ticked = "return all(it).filter((box) => box.checked).map((box) => box.value)";
    assert_eq!(b.run(ticked, "//tbody//input").await, json!([]));

    for id in ["t-c", "t-d", "t-e"] {
        b.click(&checkbox(id)).await;
    }
    rig.sql("DELETE FROM Task WHERE id = 't-d'").await;
    rig.add("t-d", json!({}), json!({"cronString": "0 0 0 1 1 ? 2098"})).await;
    let question = b.press_and_confirm(&button("Delete")).await;
    assert_eq!(question, "Delete 3 tasks? This cannot be undone. They are t-c, t-d, t-e.");
    b.sees(NOTICE, "Tasks deleted: 2. Left as they were: 1, such as t-d").await;
    assert_eq!(rig.sql("SELECT id FROM Task ORDER BY id").await, ["t-a", "t-b", "t-d"]);
    for paused in ["Tasks paused: 1.", "Tasks paused: 0. Left as they were: 1"] {
        b.click(&checkbox("t-a")).await;
        b.press(&button("Pause")).await;
        b.sees(NOTICE, paused).await;
    }
}

async fn an_old_list_repeats_nothing(b: &Browser, rig: &Rig) {
    rig.add_many(ids("once", 2), json!({"do": [{"give_up": "no"}]}), json!({})).await;
    let states = "SELECT status, round FROM Task WHERE id LIKE 'once%'";
    rig.until(states, &["4|1"; 2]).await;
    rig.sql("UPDATE Task SET dataMap = NULL").await;
    b.open("/apps/shop/tasks?search=once").await;
    rig.operator().await.run_now(&ids("once", 1).next().unwrap()).await.unwrap();
    rig.until(&format!("{states} ORDER BY id"), &["3|2", "4|1"]).await;
    b.click(&field("All")).await;
    b.press(&button("Run now")).await;
    b.sees(NOTICE, ": 1. Left as they were: 1").await;
    rig.until(states, &["3|2"; 2]).await;
}

async fn a_deleted_tasks_rounds_are_not_shown_as_anothers(b: &Browser, rig: &Rig) {
    let id = ids("once", 1).next().unwrap();
    rig.sql(&format!("DELETE FROM Task WHERE id = '{id}'")).await;
    rig.add(&id, json!({}), json!({})).await;
    rig.until_task(&id, "3|1").await;
    b.open(&format!("/apps/shop/tasks/{id}")).await;
    b.sees(&section("Rounds"), "A deleted task had this id.").await;
    b.sees_just(&(section("Rounds") + "//summary/strong"), &["#0"]).await;
    b.sees_no(&button("Rerun what failed")).await;
}

async fn an_old_editor_overwrites_nothing(b: &Browser, api: &Api) {
    let theirs = |data: u8| json!({"type": "job", "cron": RARE_CRON, "time_zone": "Europe/Paris", "data": [data]});
    api.put("tasks/t-b", theirs(1)).await.expect(200);
    b.open("/apps/shop/tasks/t-b/edit").await;
    b.fill(&field("Data"), "[0]").await;
    b.press(&tab("Audit")).await;
    api.put("tasks/t-b", theirs(2)).await.expect(200);
    b.go_back().await;
    for (label, text) in [
        ("Task id", "t-b"),
        ("Type", "job"),
        ("Cron", RARE_CRON),
        ("Time zone", "Europe/Paris"),
        ("Data", "[2]"),
    ] {
        b.sees_just(&field(label), &[text]).await;
    }
    api.put("tasks/t-b", theirs(3)).await.expect(200);
    b.press_expecting_error(&button("Save"), "Someone has changed this task").await;
    assert_eq!(api.read("tasks/t-b").await["definition"]["data"], json!([3]));
}

async fn a_backfill_shows_its_rounds_first(b: &Browser, rig: &Rig) {
    let row = json!({"cronString": "30 23 * * *", "timeZoneId": "America/New_York", "status": 2});
    rig.add("nightly", json!({}), row).await;
    b.open("/apps/shop/tasks/nightly").await;
    b.click(&summary("Backfill")).await;
    b.fill(&field("From"), "2023-03-01").await;
    b.fill(&field("Until"), "2024-03-03").await;
    b.click(&button("Start the backfill")).await;
    assert!(b.answer("dismiss").await.contains("nightly: 369 rounds, from 2023-03-01"));
    b.fill(&field("From"), "2024-03-01").await;
    let size = "3 rounds, from 2024-03-01 23:30:00 -05:00 to 2024-03-03 23:30:00 -05:00.";
    assert!(b.press_and_confirm(&button("Start the backfill")).await.ends_with(size));
    b.sees(WHY, &format!("Left to backfill: {size}")).await;
}

async fn an_old_calendar_form_erases_nothing(b: &Browser, api: &Api) {
    let [holidays, save] =
        [field("Holidays"), button("Save")].map(|part| section("office") + &part);
    api.put("calendars/office", json!({})).await.expect(204);
    b.open("/apps/shop/calendars").await;
    b.fill(&holidays, "27-01-04").await;
    b.press_expecting_error(&save, "27-01-04").await;
    b.fill(&holidays, "2090-01-04").await;
    api.put("calendars/office", json!({"days_off": ["2090-01-02"]})).await.expect(204);
    b.press_expecting_error(&save, CHANGED).await;
    b.click(&button("Delete")).await;
    assert!(b.answer("accept").await.contains("office"));
    b.sees(ALERT, CHANGED).await;
    assert_eq!(api.list("calendars").await[0]["calendar"]["days_off"], json!(["2090-01-02"]));
    api.delete("calendars/office").await.expect(204);
    b.press_expecting_error(&save, CHANGED).await;
    assert_eq!(api.list("calendars").await, json!([]));
}

/// Typing stops the page from updating, so the buttons next to the input go stale too.
async fn an_old_limit_is_refused(b: &Browser, api: &Api) {
    let job = section("By type") + &row("job");
    api.put("hold?type=job", Value::Null).await.expect(204);
    b.open("/apps/shop/workers").await;
    b.fill(&format!("{job}//input[@name='number']"), "9").await;
    api.put("limits/job", json!({"runs": 2})).await.expect(204);
    api.delete("hold?type=job").await.expect(204);
    api.put("hold?type=job", Value::Null).await.expect(204);
    for label in ["Set", "Release"] {
        b.press_expecting_error(&format!("{job}{}", button(label)), CHANGED).await;
    }
    let controls = api.read("controls").await;
    assert_eq!(json!([controls["limits"], controls["held_types"]]), json!([{"job": 2}, ["job"]]));
    api.delete("hold?type=job").await.expect(204);
}

async fn a_rollout_is_neither_restarted_nor_replaced_unasked(b: &Browser, rig: &Rig, api: &Api) {
    let rollout =
        json!({"version": "v3", "percent": 100, "max_failure_rate": 0.5, "min_attempts": 1});
    let [share, save] = [field("Share"), button("Save")].map(|part| section("v3") + &part);
    api.put("rollouts", rollout.clone()).await.expect(204);
    b.open("/apps/shop/rollouts").await;
    b.fill(&(section("Start a rollout") + &field("Canary version")), "v33").await;
    b.click(&button("Start")).await;
    assert_eq!(
        b.answer("dismiss").await,
        "This replaces the rollout of v3, at 100%. No live worker has the version v33. Start v33 at 10%?"
    );

    let task_type = section("Start a rollout") + &field("Type");
    b.fill(&task_type, "job").await;
    b.click(&button("Start")).await;
    let question = b.answer("dismiss").await;
    assert!(question.starts_with("This takes job out of the rollout of v3, at 100%. No live"));
    b.fill(&task_type, "").await;

    b.fill(&share, "99").await;
    rig.add("bad", json!({"do": [{"give_up": "no"}]}), json!({})).await;
    rig.until("SELECT COUNT(*) FROM TaskAudit WHERE action = 'roll_back'", &["1"]).await;
    b.press_expecting_error(&save, CHANGED).await;
    assert!(api.list("rollouts").await[0]["rolled_back"].is_string());
    api.post("versions/v3/abort", Value::Null).await.expect(204);
    b.press_expecting_error(&save, CHANGED).await;
    assert_eq!(api.list("rollouts").await, json!([]));

    b.fill(&(section("Start a rollout") + &field("Canary version")), "v3").await;
    let question = b.press_and_confirm(&button("Start")).await;
    assert_eq!(question, "v3 was aborted. Start v3 at 10%?");
    b.sees(&section("v3"), "10% of rounds").await;
}

async fn confirmation_works_without_javascript(b: &Browser, rig: &Rig) {
    b.open(LIST).await;
    // The page's script does not intercept a form with this attribute.
    b.run("all(it)[0].form.dataset.plain = ''", &button("Delete")).await;
    b.click(&field("All")).await;
    b.press(&button("Delete")).await;
    b.sees(MAIN, "Delete 3 tasks? This cannot be undone. They are t-a, t-b, t-d.").await;
    let left = "SELECT COUNT(*) FROM Task WHERE id LIKE 't-%'";
    assert_eq!(rig.sql(left).await, ["3"]);
    b.press(&button("Confirm")).await;
    assert_eq!(rig.sql(left).await, ["0"]);
}

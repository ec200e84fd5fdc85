//! Checks for every page: text is escaped, the page fits a phone, and the theme and language
//! persist.

use reqwest::Method;
use serde_json::json;

use super::browser::Browser;
use super::locators::*;
use super::{address, console_routes};
use crate::support::rig::Rig;

const PHONE_WIDTH: u32 = 360;
/// The routes that do not show a signed-in user a page of their own.
const NOT_PAGES: [&str; 8] =
    ["{name}", "/preferences", "/login", "/sso", "/callback", "/fire-times", ".csv", ".txt"];

/// Text that would inject an element if it were not escaped, and that is too long for a line on a
/// phone.
pub fn markup(what: &str) -> String {
    format!("\"'></textarea></title><marquee>&amp;{what}{}", "w".repeat(50))
}

async fn check(b: &Browser, page: &str) {
    assert_eq!(b.run("return all('//marquee').length", "").await, 0, "{page}");
    let overhang = "document.querySelectorAll('main details').forEach((it) => (it.open = true));
        return document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(b.run(overhang, "").await, 0, "{page} scrolls sideways");
}

pub async fn markup_stays_text_and_pages_fit_a_phone(b: &Browser, rig: &Rig) {
    let [id, task_type, log, error] = ["id", "type", "log", "error"].map(markup);
    let script = json!({
        "note": markup("data"),
        "attempts": [[{"log": log}, {"fail": error}], [{"log": log}, {"gate": "never"}]],
    });
    let data = &markup("data")[1..];
    rig.add(&id, script, json!({"type": task_type, "options": {"max_attempts": 2}})).await;
    rig.add(&markup("dead"), json!({"do": [{"give_up": error}]}), json!({"type": task_type})).await;
    rig.until("SELECT COUNT(*) FROM TaskHistory WHERE type <> 'job'", &["3"]).await;
    rig.operator().await.run_now_with(&id, json!({"note": markup("data")})).await.unwrap();

    let phone =
        json!({"width": PHONE_WIDTH, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    b.driver.devtools("Emulation.setDeviceMetricsOverride", phone).await;
    // The overview comes first and waits until the runs are counted, which the report page needs.
    for (method, route) in console_routes() {
        if method != Method::GET || NOT_PAGES.iter().any(|suffix| route.ends_with(suffix)) {
            continue;
        }
        b.open(&address(&route, if route.contains("/types/") { &task_type } else { &id })).await;
        assert_eq!(b.run("return innerWidth", "").await, PHONE_WIDTH);
        check(b, &route).await;
        let shown: &[&str] = match route.trim_start_matches("/apps/{app}") {
            "/" | "" => {
                b.sees_just(&fact("Failed"), &["9"]).await;
                &[&markup("dead")]
            }
            "/tasks" => &[&id, &task_type],
            "/tasks/{id}" => {
                b.sees("//*[@id='log-0']", &log).await;
                &[&id, &task_type, data, &error]
            }
            "/tasks/{id}/edit" => {
                b.sees_just(&field("Task id"), &[&id]).await;
                b.sees(&field("Data"), data).await;
                b.fill(&field("Time zone"), "<marquee>").await;
                b.sees("//*[@id='fire-times']", "<marquee>").await;
                b.press_expecting_error(&button("Save"), "<marquee>").await;
                &[]
            }
            "/history" => &[&id, &task_type, &error, &log],
            "/tasks/{id}/log" => &[&id, &log],
            "/types/{id}" => &[&task_type, &error],
            "/workers" | "/reports" | "/types" => &[&task_type],
            "/audit" => &[&id, data],
            _ => &[],
        };
        for text in shown {
            b.sees(MAIN, text).await;
        }
        check(b, &route).await;
    }
    b.open(&address("/apps/{app}/tasks/{id}", &markup("absent"))).await;
    b.sees(ALERT, &markup("absent")).await;
    check(b, "a refusal").await;
    b.driver.devtools("Network.clearBrowserCookies", json!({})).await;
    b.open("/apps/shop/tasks?search=bad0").await;
    check(b, "signing in").await;
    b.sign_in("viewer").await;
}

/// Expects the browser to be on a viewer's list of tasks.
pub async fn theme_and_language_persist(b: &Browser) {
    let is_dark = async || {
        let script = "const { color, backgroundColor } = getComputedStyle(document.body);
            const green = (color) => Number(color.match(/[\\d.]+/g)[1]);
            return green(backgroundColor) < green(color)";
        b.run(script, "").await == true
    };
    for (system, expected) in [("dark", true), ("light", false)] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": system}]});
        b.driver.devtools("Emulation.setEmulatedMedia", features).await;
        assert_eq!(is_dark().await, expected, "the system is {system}");
    }
    b.click(&summary("viewer")).await;
    b.press(&link("Dark")).await;
    b.press(&link("中文")).await;
    b.sees_just(HEADING, &["任务"]).await;
    b.sees_just(&field("ID"), &["bad0"]).await;
    check(b, "the tasks in Chinese").await;

    b.press(&link("bad0")).await;
    b.sees(WHY, "任务最终失败").await;
    b.sees("/html/@lang", "zh").await;
    assert!(is_dark().await);
    // A viewer sees no button for an action that would be refused.
    b.sees_no("//main//button").await;
}

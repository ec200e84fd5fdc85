//! A user's actions in a browser. Every page that loads is checked for errors.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::driver::Driver;
use super::locators::{ALERT, button, field};
use crate::services::DEADLINE;
use crate::support::api::PASSWORD;

pub struct Browser {
    pub driver: Driver,
    origin: String,
}

impl Browser {
    pub fn new(driver: Driver, origin: &str) -> Self {
        Self { driver, origin: origin.to_owned() }
    }

    /// Retries `step` until it succeeds, since a page may load or update a live region at any time.
    async fn until<T>(&self, what: &str, step: impl AsyncFn() -> Result<T, String>) -> T {
        let deadline = Instant::now() + DEADLINE;
        loop {
            match step().await {
                Ok(value) => return value,
                Err(_) if Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(cause) => {
                    let page = "return `${location}\\n${document.body.innerText}`";
                    let page = self.driver.run(page, "").await.unwrap_or_else(Value::from);
                    panic!("gave up on {what}: {cause}\n{}", page.as_str().unwrap());
                }
            }
        }
    }

    pub async fn run(&self, script: &str, argument: &str) -> Value {
        self.until(script, async || self.driver.run(script, argument).await).await
    }

    /// Waits until `accepts` accepts the texts of all matching elements. For a form control, the text
    /// is its value.
    async fn until_texts(
        &self,
        locator: &str,
        wanted: impl Debug,
        accepts: impl Fn(&[String]) -> bool,
    ) {
        let script = "return all(it).map((node) =>
            node.matches?.('input, textarea, select') ? node.value : (node.innerText ?? node.textContent).trim())";
        let poll = async || {
            let texts: Vec<_> =
                serde_json::from_value(self.driver.run(script, locator).await?).unwrap();
            if accepts(&texts) { Ok(()) } else { Err(format!("it is {texts:?}")) }
        };
        self.until(&format!("seeing {wanted:?} in {locator}"), poll).await;
    }

    pub async fn sees(&self, locator: &str, part: &str) {
        self.until_texts(locator, part, |texts| texts.iter().any(|text| text.contains(part))).await;
    }

    pub async fn sees_just(&self, locator: &str, wanted: &[impl AsRef<str>]) {
        let wanted: Vec<_> = wanted.iter().map(AsRef::as_ref).collect();
        self.until_texts(locator, &wanted, |texts| texts == wanted).await;
    }

    pub async fn sees_no(&self, locator: &str) {
        self.until_texts(locator, "nothing", <[_]>::is_empty).await;
    }

    async fn on(&self, locator: &str, command: &str, body: Value) {
        let step = async || {
            let element = self.driver.find(locator).await?;
            self.driver.post(&format!("{element}/{command}"), body.clone()).await
        };
        self.until(&format!("{command} on {locator}"), step).await;
    }

    pub async fn click(&self, locator: &str) {
        self.on(locator, "click", json!({})).await;
    }

    pub async fn type_in(&self, locator: &str, text: &str) {
        self.on(locator, "value", json!({"text": text})).await;
    }

    pub async fn fill(&self, locator: &str, text: &str) {
        self.on(locator, "clear", json!({})).await;
        self.type_in(locator, text).await;
    }

    /// Sets a date or time directly, since the keys to press depend on the system's locale.
    pub async fn pick(&self, locator: &str, value: &str) {
        self.run(&format!("all(it)[0].value = {}", json!(value)), locator).await;
    }

    /// Answers a confirmation dialog with `accept` or `dismiss`, and returns its question.
    pub async fn answer(&self, reply: &str) -> String {
        let question =
            self.until("a question", async || self.driver.get("/alert/text").await).await;
        assert!(question.as_str().unwrap().contains('?'), "{question}");
        self.driver.post(&format!("/alert/{reply}"), json!({})).await.unwrap();
        question.as_str().unwrap().to_owned()
    }

    /// Runs an action that loads another page or reloads this one, and waits for the page.
    pub async fn leaving(&self, action: impl Future<Output = ()>) {
        self.run("window.isLeft = true; document.getElementById('problem')?.remove()", "").await;
        action.await;
        let script = "return document.getElementById('problem')?.textContent
            ?? (!window.isLeft && document.readyState === 'complete')";
        let arrive = async || match self.driver.run(script, "").await? {
            Value::Bool(true) => Ok(()),
            Value::String(problem) => panic!("refused: {problem}"),
            _ => Err("the old one is still there".to_owned()),
        };
        self.until("the next page", arrive).await;
        self.check_page().await;
    }

    pub async fn open(&self, path: &str) {
        let url = json!({"url": format!("{}{path}", self.origin)});
        self.driver.post("/url", url).await.unwrap();
        self.check_page().await;
    }

    pub async fn press(&self, locator: &str) {
        self.leaving(self.click(locator)).await;
    }

    pub async fn go_back(&self) {
        self.driver.post("/back", json!({})).await.unwrap();
        self.check_page().await;
    }

    /// Returns the question of the confirmation dialog.
    pub async fn press_and_confirm(&self, locator: &str) -> String {
        let mut question = String::new();
        let action = async {
            self.click(locator).await;
            question = self.answer("accept").await;
        };
        self.leaving(action).await;
        question
    }

    pub async fn press_expecting_error(&self, locator: &str, refusal: &str) {
        self.run("document.getElementById('problem')?.remove()", "").await;
        self.click(locator).await;
        self.sees(ALERT, refusal).await;
    }

    /// Fills in the sign-in page, which must be open.
    pub async fn sign_in(&self, user: &str) {
        self.fill(&field("User name"), user).await;
        self.fill(&field("Password"), PASSWORD).await;
        self.press(&button("Sign in")).await;
    }

    /// Fails if the browser has logged a warning or error, or the page has requested another
    /// origin.
    pub async fn check_page(&self) {
        let foreign = "const asked = performance.getEntriesByType('resource').map((it) => it.name);
            const named = all('//*[@src] | //link').map((it) => it.src ?? it.href);
            return [...asked, ...named].filter((url) => !url.startsWith(`${it}/`))";
        assert_eq!(self.run(foreign, &self.origin).await, json!([]));
        let log = self.driver.post("/se/log", json!({"type": "browser"})).await.unwrap();
        for entry in log.as_array().unwrap() {
            // The browser also logs the 4xx responses that tests provoke on purpose.
            let message = entry["message"].as_str().unwrap();
            let is_of_page = |path| message.starts_with(&format!("{}{path}", self.origin));
            let is_refusal = entry["source"] == "network" && message.contains("status of 4");
            assert!(is_refusal && ["/apps/", "/login"].into_iter().any(is_of_page), "{entry}");
        }
    }
}

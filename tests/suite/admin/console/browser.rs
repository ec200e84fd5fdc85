//! A user's actions in a browser. Every page that loads is checked for errors.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::driver::Driver;
use super::places::{ALERT, button, field};
use crate::admin::api::client::PASSWORD;
use crate::services::DEADLINE;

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

    /// Waits until `holds` accepts the texts of all matching elements. For a form control, the text
    /// is its value.
    async fn until_texts(
        &self,
        place: &str,
        wanted: impl Debug,
        holds: impl Fn(&[String]) -> bool,
    ) {
        let script = "return all(it).map((node) =>
            node.matches?.('input, textarea, select') ? node.value : (node.innerText ?? node.textContent).trim())";
        let look = async || {
            let texts: Vec<_> =
                serde_json::from_value(self.driver.run(script, place).await?).unwrap();
            if holds(&texts) { Ok(()) } else { Err(format!("it is {texts:?}")) }
        };
        self.until(&format!("seeing {wanted:?} in {place}"), look).await;
    }

    pub async fn sees(&self, place: &str, part: &str) {
        self.until_texts(place, part, |texts| texts.iter().any(|it| it.contains(part))).await;
    }

    pub async fn sees_just(&self, place: &str, wanted: &[impl AsRef<str>]) {
        let wanted: Vec<_> = wanted.iter().map(AsRef::as_ref).collect();
        self.until_texts(place, &wanted, |texts| texts == wanted).await;
    }

    pub async fn sees_no(&self, place: &str) {
        self.until_texts(place, "nothing", <[_]>::is_empty).await;
    }

    async fn on(&self, place: &str, command: &str, body: Value) {
        let step = async || {
            let element = self.driver.find(place).await?;
            self.driver.post(&format!("{element}/{command}"), body.clone()).await
        };
        self.until(&format!("{command} on {place}"), step).await;
    }

    pub async fn click(&self, place: &str) {
        self.on(place, "click", json!({})).await;
    }

    pub async fn type_in(&self, place: &str, text: &str) {
        self.on(place, "value", json!({"text": text})).await;
    }

    pub async fn fill(&self, place: &str, text: &str) {
        self.on(place, "clear", json!({})).await;
        self.type_in(place, text).await;
    }

    /// Sets a date or time directly, since the keys to press depend on the system's locale.
    pub async fn pick(&self, place: &str, value: &str) {
        self.run(&format!("all(it)[0].value = {}", json!(value)), place).await;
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
    pub async fn leaving(&self, deed: impl Future<Output = ()>) {
        self.run("window.isLeft = true; document.getElementById('problem')?.remove()", "").await;
        deed.await;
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

    pub async fn press(&self, place: &str) {
        self.leaving(self.click(place)).await;
    }

    pub async fn go_back(&self) {
        self.driver.post("/back", json!({})).await.unwrap();
        self.check_page().await;
    }

    /// Returns the question of the confirmation dialog.
    pub async fn press_and_confirm(&self, place: &str) -> String {
        let mut question = String::new();
        let deed = async {
            self.click(place).await;
            question = self.answer("accept").await;
        };
        self.leaving(deed).await;
        question
    }

    pub async fn press_in_vain(&self, place: &str, refusal: &str) {
        self.run("document.getElementById('problem')?.remove()", "").await;
        self.click(place).await;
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
            let is_of_page = |it| message.starts_with(&format!("{}{it}", self.origin));
            let is_refusal = entry["source"] == "network" && message.contains("status of 4");
            assert!(is_refusal && ["/apps/", "/login"].into_iter().any(is_of_page), "{entry}");
        }
    }
}

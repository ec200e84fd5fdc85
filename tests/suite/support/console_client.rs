//! A client that uses the console over plain HTTP and keeps its cookies.

use std::collections::BTreeMap;

use reqwest::{Method, RequestBuilder};

use super::api::{Api, PASSWORD, Reply, escaped};

pub const SESSION: &str = "taskbell_session";

#[derive(Clone)]
pub struct ConsoleClient {
    pub api: Api,
    /// The cookies as they are sent, still percent-encoded.
    pub cookies: BTreeMap<String, String>,
    pub form_token: Option<String>,
}

impl ConsoleClient {
    /// Returns a client that has loaded the sign-in page.
    pub async fn signed_out(api: &Api) -> Self {
        let mut api = api.clone();
        api.token = None;
        let mut console = Self { api, cookies: BTreeMap::new(), form_token: None };
        console.read_form("/login").await;
        console
    }

    pub async fn signed_in(api: &Api, user: &str) -> Self {
        let mut console = Self::signed_out(api).await;
        let answer = console.try_password(user, PASSWORD).await;
        assert_eq!(answer.status, 303, "{}", answer.text);
        console.keep_cookies(&answer);
        // The 404 page needs no database, and its sign-out form has a form token.
        console.read_form("/nowhere").await;
        console
    }

    pub async fn try_password(&self, user: &str, password: &str) -> Reply {
        self.post("/login", &format!("name={}&password={}", escaped(user), escaped(password))).await
    }

    async fn read_form(&mut self, path: &str) {
        let page = self.get(path).await;
        self.keep_cookies(&page);
        self.form_token = hidden_field(&page, "form_token");
    }

    pub fn keep_cookies(&mut self, answer: &Reply) {
        for line in answer.headers.get_all("set-cookie") {
            let pair = line.to_str().unwrap().split(';').next().unwrap();
            let (name, value) = pair.split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
    }

    pub async fn is_signed_in(&self) -> bool {
        let answer = self.get("/apps/shop/new-task").await;
        !answer.header("location").starts_with("/login") && answer.status != 401
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let cookies = self.cookies.iter().map(|(name, value)| format!("{name}={value}"));
        self.api.request(method, path).header("cookie", Vec::from_iter(cookies).join("; "))
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, fields: &str) -> Reply {
        Reply::to(self.form(path, fields)).await
    }

    /// Builds a POST with the form token. `fields` must already be encoded.
    pub fn form(&self, path: &str, fields: &str) -> RequestBuilder {
        let token = self.form_token.iter().map(|token| format!("&form_token={}", escaped(token)));
        let request = self.request(Method::POST, path);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        request.body(fields.to_owned() + &String::from_iter(token))
    }
}

pub fn hidden_field(page: &Reply, name: &str) -> Option<String> {
    let (_, rest) = page.text.split_once(&format!(r#"name="{name}" value=""#))?;
    Some(rest.split_once('"')?.0.to_owned())
}

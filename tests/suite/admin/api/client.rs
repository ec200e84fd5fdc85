//! Accounts for a rig's server, and an HTTP client that shows one's token.

use std::sync::LazyLock;

use argon2::Argon2;
use argon2::password_hash::PasswordHasher;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::process::Process;
use crate::support::rig::Rig;
use crate::support::web;

/// Every user's.
pub const PASSWORD: &str = "correct horse battery";
pub const COOKIE_SECRET: &str = "a-cookie-secret-that-is-long-enough";

/// Each is both a user and a token.
const ACCOUNTS: [(&str, &str); 5] = [
    ("viewer", "roles = { shop = 'viewer' }"),
    ("operator", "roles = { shop = 'operator' }"),
    ("admin", "roles = { shop = 'admin' }"),
    ("stranger", "roles = { billing = 'admin' }"),
    ("root", "role = 'admin'"),
];

static PASSWORD_HASH: LazyLock<String> =
    LazyLock::new(|| Argon2::default().hash_password(PASSWORD.as_bytes()).unwrap().to_string());

pub fn token(account: &str) -> String {
    format!("taskbell_secret_of_{account}")
}

pub fn token_section(account: &str, roles: &str) -> String {
    let hash = hex::encode(Sha256::digest(token(account)));
    format!("[tokens.{account}]\nhash = 'sha256:{hash}'\n{roles}\n")
}

pub fn user_section(account: &str, roles: &str) -> String {
    format!("[users.{account}]\npassword_hash = '{}'\n{roles}\n", *PASSWORD_HASH)
}

/// The lines for the top of a configuration file that define [`ACCOUNTS`].
pub fn accounts() -> String {
    let both = |(name, roles)| user_section(name, roles) + &token_section(name, roles);
    format!("cookie_secret = '{COOKIE_SECRET}'\n{}", ACCOUNTS.map(both).concat())
}

impl Rig {
    /// Call it after any other change to `top_settings`, since it ends in headings.
    pub fn with_accounts(mut self) -> Self {
        self.top_settings = format!("{}\n{}", self.top_settings, accounts());
        self
    }

    /// Starts a server, and calls it as `admin`.
    pub async fn api(&self) -> (Process, Api) {
        let server = self.server().await;
        let api = Api::of(&server).await.acting_as("admin");
        (server, api)
    }
}

/// It follows no redirect and keeps no cookie.
#[derive(Clone)]
pub struct Api {
    /// Such as `http://127.0.0.1:40000`.
    pub origin: String,
    pub token: Option<String>,
    http: reqwest::Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Api {
    /// With no credentials.
    pub async fn of(server: &Process) -> Self {
        Self { origin: web::origin_of(server).await, token: None, http: web::client() }
    }

    pub fn acting_as(&self, account: &str) -> Self {
        Self { token: Some(token(account)), ..self.clone() }
    }

    /// A path that does not start with `/` is below `/api/v1/apps/shop/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = if path.starts_with('/') { "" } else { "/api/v1/apps/shop/" };
        let request = self.http.request(method, format!("{}{base}{path}", self.origin));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// Null is no body.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Answer::to(self.request(method, path).body(body)).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.call(Method::GET, path, Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.call(Method::POST, path, body).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        self.call(Method::PUT, path, body).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.call(Method::DELETE, path, Value::Null).await
    }

    /// The JSON of a GET that must succeed.
    pub async fn read(&self, path: &str) -> Value {
        self.get(path).await.expect(200)
    }

    /// The items of a list, or of its first page.
    pub async fn list(&self, path: &str) -> Value {
        self.read(path).await["items"].take()
    }
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().await.unwrap() }
    }

    /// Checks the status, and gives the JSON, or null if there is no body.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        match self.text.as_str() {
            "" => Value::Null,
            text => serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}")),
        }
    }

    /// Blank if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Text as one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// One field of each member of an array.
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap_or("-")).collect()
}

//! Test accounts for a rig's server, and a client for its REST API.

use std::path::Path;
use std::sync::LazyLock;

use argon2::Argon2;
use argon2::password_hash::PasswordHasher;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method, RequestBuilder};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::process::Process;
use crate::support::rig::Rig;
use crate::support::web;

/// The password of every test user.
pub const PASSWORD: &str = "correct horse battery";
pub const COOKIE_SECRET: &str = "a-cookie-secret-that-is-long-enough";

/// Each account exists both as a user and as an API token.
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

/// Returns the lines for the top of a configuration file that define [`ACCOUNTS`].
pub fn accounts() -> String {
    let both = |(name, roles)| user_section(name, roles) + &token_section(name, roles);
    format!("cookie_secret = '{COOKIE_SECRET}'\n{}", ACCOUNTS.map(both).concat())
}

impl Rig {
    /// Returns each audit entry as `actor|action|task`, oldest first.
    pub async fn audit(&self) -> Vec<String> {
        self.sql("SELECT actor, action, taskId FROM TaskAudit ORDER BY id").await
    }

    /// Adds [`ACCOUNTS`]. Call it after any other change to `top_settings`, since it appends TOML
    /// tables.
    pub fn with_accounts(mut self) -> Self {
        self.top_settings = format!("{}\n{}", self.top_settings, accounts());
        self
    }

    /// Starts a server, and returns it with a client that acts as `admin`.
    pub async fn api(&self) -> (Process, Api) {
        let server = self.server().await;
        let api = Api::of(&server).await.acting_as("admin");
        (server, api)
    }
}

/// An API client. It follows no redirects and keeps no cookies.
#[derive(Clone)]
pub struct Api {
    /// The server's origin, such as `http://127.0.0.1:40000`.
    pub origin: String,
    pub token: Option<String>,
    http: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Api {
    /// Returns a client with no credentials.
    pub async fn of(server: &Process) -> Self {
        Self { origin: web::origin_of(server).await, token: None, http: web::client() }
    }

    /// Returns a client that uses HTTPS and trusts the CA in this file.
    pub fn trusting(&self, ca: &Path) -> Self {
        let root = Certificate::from_pem(&std::fs::read(ca).unwrap()).unwrap();
        let origin = self.origin.replacen("http:", "https:", 1);
        Self { origin, http: web::client_trusting([root]), ..self.clone() }
    }

    pub fn acting_as(&self, account: &str) -> Self {
        Self { token: Some(token(account)), ..self.clone() }
    }

    /// A path that does not start with `/` is relative to `/api/v1/apps/shop/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = if path.starts_with('/') { "" } else { "/api/v1/apps/shop/" };
        let request = self.http.request(method, format!("{}{base}{path}", self.origin));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// Sends a request. A null `body` sends no body.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Reply::to(self.request(method, path).body(body)).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call(Method::GET, path, Value::Null).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call(Method::POST, path, body).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.call(Method::PUT, path, body).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.call(Method::DELETE, path, Value::Null).await
    }

    /// Sends a GET that must succeed, and returns its JSON.
    pub async fn read(&self, path: &str) -> Value {
        self.get(path).await.expect(200)
    }

    /// Returns the items on the first page of a list.
    pub async fn list(&self, path: &str) -> Value {
        self.read(path).await["items"].take()
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().await.unwrap() }
    }

    /// Checks the status and returns the JSON body, or null if there is none.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        match self.text.as_str() {
            "" => Value::Null,
            text => serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {text}")),
        }
    }

    /// Returns an empty string if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Percent-encodes text for a path segment or a query value.
pub fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Returns one field of each item in an array.
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap_or("-")).collect()
}

/// Sends a GET without credentials, and returns the status code and the body.
pub async fn get(server: &Process, path: &str) -> String {
    let answer = Api::of(server).await.get(path).await;
    format!("{} {}", answer.status, answer.text.trim())
}

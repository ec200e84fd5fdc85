//! Sends one request to the API, over HTTP or in this process, and returns the response.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use nix::unistd::{Uid, User};
use taskbell_backends::broker;
use taskbell_core::secret::Secret;
use tokio::sync::watch;
use tower::ServiceExt;
use url::Url;

use crate::access::{Caller, Role, Roles};
use crate::admin::{Admin, ApiError};
use crate::cli::exit::{Exit, Failure, invalid};
use crate::config::Config;
use crate::logging::one_line;
use crate::outbound::client_for;
use crate::web::api;
use crate::web::api::PREFIX;
use crate::web::api::dto::Problem;
use crate::web::http::extract::MAX_BODY_BYTES;

/// Longer than a server's database timeout, so that the server's own error arrives first.
const TIMEOUT: Duration = Duration::from_secs(60);

pub enum Transport {
    Server { client: reqwest::Client, url: Url, authorization: HeaderValue },
    InProcess { routes: Router, admin: Admin },
}

impl Transport {
    pub fn to_server(url: &Secret, token: Secret) -> Result<Self> {
        let url = server_url(url.expose()).map_err(invalid("--url"))?;
        let token = token.expose();
        if token.is_empty() || !token.chars().all(|c| c.is_ascii_graphic()) {
            bail!(Exit::Refused.because("the token is empty, or holds more than a token"));
        }
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))?;
        authorization.set_sensitive(true);
        Ok(Self::Server { client: client_for(&url)?, url, authorization })
    }

    /// Acts as an admin, because anyone who has the database URLs can already change anything.
    pub fn in_process(config: Config) -> Result<Self> {
        let broker = config.broker_url.as_ref().map(|url| broker::open(url, &config.namespace));
        let broker = broker.transpose()?;
        let admin = Admin::new(watch::channel(Arc::new(config)).1, broker);
        let caller = Caller { actor: local_actor(), roles: Roles::everywhere(Role::Admin) };
        Ok(Self::InProcess { routes: api::for_caller(admin.clone(), caller), admin })
    }

    /// Returns the body of a successful response.
    pub async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<String, Failure> {
        Ok(self.call(method, path, body).await?.1)
    }

    /// Returns the headers and body of a successful response.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(HeaderMap, String), Failure> {
        // Check the size here, because a server may close the connection before its error is read.
        if body.len() > MAX_BODY_BYTES {
            return Err(Exit::Invalid.because(ApiError::TooLarge { max_bytes: MAX_BODY_BYTES }));
        }
        let unreachable = |cause| Exit::Unreachable.because(format!("{}: {cause}", self.title()));
        let answer = self.exchange(method, &format!("{PREFIX}{path}"), body).await;
        let (status, headers, text) = answer.map_err(|error| unreachable(one_line(&error)))?;
        if status.is_success() {
            return Ok((headers, text));
        }
        // A 404 from a proxy must not be reported as a missing task.
        let mut problem: Problem = serde_json::from_str(&text)
            .map_err(|_| unreachable(format!("the answer was {status}, and not from the API")))?;
        if problem.code == ApiError::Unauthenticated.code() {
            problem.message = format!("{} does not know this token", self.title());
        }
        Err(Failure { exit: Exit::of(status), status: Some(status), problem })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, HeaderMap, String)> {
        let (status, headers, bytes) = match self {
            Self::Server { client, url, authorization } => {
                let root = url.as_str().trim_end_matches('/').trim_end_matches(PREFIX);
                let request = (client.request(method, format!("{root}{path}")))
                    .header(header::AUTHORIZATION, authorization)
                    .header(header::CONTENT_TYPE, "application/json");
                let sent = request.body(body).timeout(TIMEOUT).send().await;
                let response = sent.map_err(reqwest::Error::without_url)?;
                (
                    response.status(),
                    response.headers().clone(),
                    response.bytes().await.map_err(reqwest::Error::without_url)?,
                )
            }
            Self::InProcess { routes, .. } => {
                let request = Request::builder().method(method).uri(path).body(Body::from(body))?;
                let response = routes.clone().oneshot(request).await?;
                (
                    response.status(),
                    response.headers().clone(),
                    to_bytes(response.into_body(), usize::MAX).await?,
                )
            }
        };
        Ok((status, headers, String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn title(&self) -> String {
        match self {
            Self::Server { url, .. } => url.origin().ascii_serialization(),
            Self::InProcess { .. } => "the API".into(),
        }
    }

    /// Waits for pending wake-ups to be sent. Otherwise servers see a change only at their next
    /// poll.
    pub async fn flush(&self) {
        if let Self::InProcess { admin, .. } = self {
            admin.flush().await;
        }
    }
}

/// The error leaves out the text, which may be a database URL or a link with a token.
fn server_url(text: &str) -> Result<Url, &'static str> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or("is not a server's address, such as http://127.0.0.1:8420")?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err("takes no user or password; the API takes a token");
    }
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

fn local_actor() -> String {
    let uid = Uid::current();
    let user = User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name);
    format!("cli:{user}@{}", gethostname::gethostname().to_string_lossy())
}

//! Calls a handler's URL once.

#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, TRANSFER_ENCODING};
use reqwest::{Client, Method, Request, Response, Version};
use taskbell::TraceContext;
use tokio::time::timeout;
use url::Url;

use super::reply::Reply;
use super::report::{Report, Verdict};
use crate::config::HttpConfig;
use crate::logging::one_line;
use crate::outbound::{Secrets, builder_for, retry_after};

/// Limits reading the body of a failure or of accepted work. The status has already decided the
/// attempt, so a slow body must not delay it.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than services' own idle timeouts, because a request on a closing connection fails the
/// attempt.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Endpoint {
    client: Client,
    /// The request without its body. It is cloned for each call.
    request: Request,
    /// The method and origin, for error messages.
    title: String,
    secrets: Secrets,
    pub await_signal: Option<Duration>,
}

impl Endpoint {
    pub fn new(config: &HttpConfig) -> Result<Self> {
        let url = Url::parse(config.url.expose())?;
        let client = builder_for(&url).pool_idle_timeout(IDLE_CONNECTION_TIMEOUT).build()?;
        let request = client.request(config.method.clone(), url.clone());
        let request = request.headers(config.headers.clone()).build();
        let request = request.map_err(reqwest::Error::without_url)?;
        let secrets = Secrets::of(&url, request.headers());
        let title = format!("{} {}", config.method, config.origin());
        Ok(Self { client, request, title, secrets, await_signal: config.await_signal })
    }

    pub async fn call(
        &self,
        payload: String,
        trace: Option<&TraceContext>,
        max_body_bytes: usize,
        cancelled: impl Future,
    ) -> Report {
        let mut cancelled = pin!(cancelled);
        let sent = tokio::select! {
            biased;
            sent = self.client.execute(self.request_with(payload, trace)) => sent,
            _ = &mut cancelled => return Verdict::Cancelled.into(),
        };
        let response = match sent {
            Ok(response) => response,
            Err(error) => {
                let verdict = if error.is_connect() { Verdict::Retry } else { Verdict::Unfinished };
                let cause = one_line(&error.without_url().into());
                return verdict(format!("{} failed: {cause}", self.title)).into();
            }
        };
        let mut verdict = self.verdict(&response);
        let status = response.status();
        let mut body = Reply::new(max_body_bytes);
        let reading = read_to_end(response, &mut body);
        if verdict == Verdict::Done {
            // Wait for the whole body: a service may send its status first and then do the work.
            let broke_off = |error| {
                let title = &self.title;
                let cause = one_line(&error);
                format!("{title} answered {status}, but its reply broke off: {cause}")
            };
            verdict = tokio::select! {
                biased;
                read = reading => read.map_err(broke_off).map_or_else(Verdict::Unfinished, |()| verdict),
                _ = cancelled => Verdict::Cancelled,
            };
        } else {
            let _ = timeout(ERROR_BODY_TIMEOUT, reading).await;
        }
        Report { verdict, output: body.into_text(&self.secrets) }
    }

    fn request_with(&self, payload: String, trace: Option<&TraceContext>) -> Request {
        let mut request = self.request.try_clone().expect("a request without a body can be cloned");
        for (name, value) in trace.into_iter().flat_map(TraceContext::headers) {
            request
                .headers_mut()
                .insert(name, value.parse().expect("a trace context is a valid header value"));
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let json = HeaderValue::from_static("application/json");
            request.headers_mut().entry(CONTENT_TYPE).or_insert(json);
            *request.body_mut() = Some(payload.into());
        }
        request
    }

    /// The body is not quoted: errors are logged, and an error page often repeats the request.
    fn verdict(&self, response: &Response) -> Verdict {
        let status = response.status();
        let answered = || format!("{} answered {status}", self.title);
        let wait = || retry_after(response.headers().get(RETRY_AFTER)?, Timestamp::now());
        match (status.as_u16(), wait()) {
            (202, _) => self.await_signal.map_or(Verdict::Done, Verdict::Accepted),
            (200..=299, _) => Verdict::Done,
            // Do not retry: the work may be done (a 303) or never have started (a login page).
            (300..=399, _) => Verdict::GiveUp(answered() + "; redirects are not followed"),
            (429 | 503, Some(wait)) => Verdict::Snooze(wait),
            // The service does not support the method or the HTTP version.
            (501 | 505, _) => Verdict::GiveUp(answered()),
            // A 413 is temporary if it has a `Retry-After`.
            (408 | 409 | 413 | 421 | 423 | 425 | 500.., Some(wait)) => {
                Verdict::RetryAfter(answered(), wait)
            }
            (408 | 409 | 421 | 423 | 425 | 429 | 500.., None) => Verdict::Retry(answered()),
            _ => Verdict::GiveUp(answered()),
        }
    }
}

/// Reads the whole body into `body`, which keeps it even if the future is dropped midway.
async fn read_to_end(mut response: Response, body: &mut Reply) -> Result<()> {
    let ends_by_closing = response.version() <= Version::HTTP_11
        && response.content_length().is_none()
        && !response.headers().contains_key(TRANSFER_ENCODING);
    loop {
        match response.chunk().await.map_err(|error| anyhow::Error::from(error.without_url())) {
            Ok(Some(chunk)) => body.push(&chunk),
            Ok(None) => return Ok(()),
            Err(error) if ends_by_closing && is_plain_close(&error) => return Ok(()),
            Err(error) => return Err(error),
        }
        // Yield, so that a fast endless body does not block cancellation.
        tokio::task::consume_budget().await;
    }
}

/// Many servers close a TLS connection without sending `close_notify`.
fn is_plain_close(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::UnexpectedEof)
}

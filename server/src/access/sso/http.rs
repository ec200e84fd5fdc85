//! Sends requests to a provider, within limits on time and size.

use std::time::Duration;

use openidconnect::{HttpRequest, HttpResponse};
use url::Url;

use crate::outbound::{builder_for, is_loopback};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Request(#[from] reqwest::Error),
    #[error("{0} does not use https")]
    Insecure(String),
    #[error("the response is larger than {MAX_RESPONSE_BYTES} bytes")]
    TooLarge,
}

/// Over plain HTTP, anyone on the network could read the client secret and replace the keys.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn require_secure(url: &Url) -> Result<(), HttpError> {
    if is_secure(url) { Ok(()) } else { Err(HttpError::Insecure(url.to_string())) }
}

#[derive(Clone)]
pub struct Http(reqwest::Client);

impl Http {
    pub fn new(issuer: &Url) -> reqwest::Result<Self> {
        builder_for(issuer).timeout(TIMEOUT).build().map(Self)
    }

    pub async fn send(self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = reqwest::Request::try_from(request)?;
        require_secure(request.url())?;
        let mut response = self.0.execute(request).await?;
        let mut whole = HttpResponse::default();
        *whole.status_mut() = response.status();
        *whole.headers_mut() = response.headers().clone();
        while let Some(chunk) = response.chunk().await? {
            if whole.body().len() + chunk.len() > MAX_RESPONSE_BYTES {
                return Err(HttpError::TooLarge);
            }
            whole.body_mut().extend_from_slice(&chunk);
        }
        Ok(whole)
    }
}

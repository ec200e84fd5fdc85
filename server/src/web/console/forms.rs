//! Reads a posted form, and redirects back to the page that it came from.

use axum::extract::{FromRequest, Request};
use axum::http::HeaderValue;
use axum::response::Redirect;
use serde::de::DeserializeOwned;

use super::context::PageContext;
use crate::admin::{ApiError, Result};
use crate::web::http::extract::{body, from_form};

pub struct Form<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Form<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        from_form(&body(request).await?).map(Self)
    }
}

/// Redirects to an address from a form or a link. Anything but a path under the prefix goes to the
/// overview instead, so that this is not an open redirect.
pub fn go_back(cx: &PageContext, address: &str) -> Redirect {
    let is_local = address.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    let is_valid = !address.contains(char::is_whitespace) && HeaderValue::try_from(address).is_ok();
    let path = address.split(['?', '#']).next().unwrap_or_default().to_lowercase();
    let goes_up = path.replace("%2e", ".").split(['/', '\\']).any(|segment| segment == "..");
    match is_local && is_valid && !goes_up && cx.prefix.strip(address).is_some() {
        true => Redirect::to(address),
        false => Redirect::to(&cx.url("/")),
    }
}

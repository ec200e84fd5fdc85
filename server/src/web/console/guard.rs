//! What every request to the console passes on its way in and out.

use axum::body::Body;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use taskbell_core::name::digest;

use super::credentials::UncheckedSession;
use super::layout;
use super::viewer::Viewer;
use crate::admin::{Admin, ApiError, Result};
use crate::web::http::extract::{anonymous_body, body, from_form, is_reading};
use crate::web::paths::escaped;

fn is_public(path: &str) -> bool {
    ["/login", "/preferences"].contains(&path) || path.starts_with("/assets/")
}

pub async fn attend(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let viewer = Viewer::of(request.uri(), request.headers(), admin);
    let mut response = admit(&viewer, request, next).await.into_response();
    if let Some(refusal) = response.extensions().get::<ApiError>() {
        response = match viewer.is_script {
            true => (refusal.status(), viewer.say(&refusal.sentence())).into_response(),
            false => (refusal.status(), layout::refusal(&viewer, refusal)).into_response(),
        };
    }
    // The script would follow a redirect unseen, and the page there would spend the notice.
    if viewer.is_script
        && let Some(location) = response.headers_mut().remove(header::LOCATION)
    {
        *response.status_mut() = StatusCode::OK;
        response.headers_mut().insert("taskbell-location", location);
    }
    viewer.cookies().write_changes(response.headers_mut());
    response
}

async fn admit(viewer: &Viewer, mut request: Request, next: Next) -> Result<Response> {
    if viewer.admin.config().access.accounts.is_empty() {
        return Err(ApiError::Closed);
    }
    if viewer.caller.is_none() && !is_public(request.uri().path()) {
        if viewer.is_script || !is_reading(request.method()) {
            return Err(ApiError::Unauthenticated);
        }
        return Ok(
            Redirect::to(&format!("/login?back={}", escaped(&viewer.address))).into_response()
        );
    }
    if !is_reading(request.method()) {
        if let Some(UncheckedSession(refusal)) = request.extensions_mut().remove() {
            return Err(refusal);
        }
        request = with_form_token(request, viewer).await?;
    }
    let extensions = request.extensions_mut();
    extensions.insert(viewer.admin.clone());
    extensions.insert(viewer.clone());
    viewer.caller.clone().map(|caller| extensions.insert(caller));
    Ok(next.run(request).await)
}

/// Another site can make a browser post, but cannot read the token that our own forms carry.
async fn with_form_token(request: Request, viewer: &Viewer) -> Result<Request> {
    #[derive(Deserialize)]
    struct Signed {
        form_token: String,
    }
    let (parts, unread) = request.into_parts();
    let request = Request::from_parts(parts.clone(), unread);
    let bytes = match viewer.caller {
        Some(_) => body(request).await?,
        None => anonymous_body(request).await?,
    };
    let sent = from_form::<Signed>(&bytes).ok().map(|form| form.form_token);
    match sent.zip(viewer.form_token.as_ref()) {
        Some((sent, known)) if digest(&[&sent]) == digest(&[known]) => {
            Ok(Request::from_parts(parts, Body::from(bytes)))
        }
        _ => Err(ApiError::Forged),
    }
}

pub struct Form<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Form<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        from_form(&body(request).await?).map(Self)
    }
}

/// Goes to an address that a form or link gave, if it is one of the console's own.
pub fn go_back(address: &str) -> Redirect {
    let is_own = address.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    let is_plain = !address.contains(char::is_whitespace) && HeaderValue::try_from(address).is_ok();
    Redirect::to(if is_own && is_plain { address } else { "/" })
}

//! The middleware around every console request. It requires a session and a form token, renders
//! errors as pages, and writes cookies.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use taskbell_core::name::digest;

use super::context::PageContext;
use super::layout;
use crate::access::sso::{CALLBACK_PATH, START_PATH};
use crate::admin::{Admin, ApiError, Result};
use crate::paths::percent_encode;
use crate::web::http::extract::{anonymous_body, body, from_form, is_read_only};
use crate::web::session_check::UncheckedSession;

fn is_public(path: &str) -> bool {
    ["/login", START_PATH, CALLBACK_PATH, "/preferences"].contains(&path)
        || path.starts_with("/assets/")
}

pub async fn handle(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let cx = PageContext::new(request.uri(), request.headers(), admin);
    let mut response = authorize_and_run(&cx, request, next).await.into_response();
    if let Some(error) = response.extensions().get::<ApiError>() {
        response = if cx.is_script {
            let field = error.field().map(|field| [("taskbell-field", field)]);
            (error.status(), field, cx.error(error)).into_response()
        } else {
            (error.status(), layout::error_page(&cx, error)).into_response()
        };
    }
    // `fetch` would follow a redirect by itself, and the page that it loaded would use up the
    // notice. So the script gets the location in a header of our own.
    if cx.is_script
        && let Some(location) = response.headers_mut().remove(header::LOCATION)
    {
        *response.status_mut() = StatusCode::OK;
        response.headers_mut().insert("taskbell-location", location);
    }
    cx.cookies().write_changes(response.headers_mut());
    response
}

async fn authorize_and_run(cx: &PageContext, mut request: Request, next: Next) -> Result<Response> {
    if cx.admin.config().access.is_closed() {
        return Err(ApiError::NoAccounts);
    }
    if cx.caller.is_none() && !is_public(request.uri().path()) {
        if cx.is_script || !is_read_only(request.method()) {
            return Err(ApiError::Unauthenticated);
        }
        let sign_in = cx.url(&format!("/login?back={}", percent_encode(&cx.address)));
        return Ok(Redirect::to(&sign_in).into_response());
    }
    if !is_read_only(request.method()) {
        if let Some(UncheckedSession(error)) = request.extensions_mut().remove() {
            return Err(error);
        }
        request = check_form_token(request, cx).await?;
    }
    let extensions = request.extensions_mut();
    extensions.insert(cx.admin.clone());
    extensions.insert(cx.clone());
    if let Some(caller) = &cx.caller {
        extensions.insert(caller.clone());
    }
    Ok(next.run(request).await)
}

/// Protects against CSRF: another site can make a browser post a form, but cannot read the form
/// token that our own forms carry. Returns the request with its body still readable.
async fn check_form_token(request: Request, cx: &PageContext) -> Result<Request> {
    #[derive(Deserialize)]
    struct TokenField {
        form_token: String,
    }
    let (parts, unread) = request.into_parts();
    let request = Request::from_parts(parts.clone(), unread);
    let bytes = match cx.caller {
        Some(_) => body(request).await?,
        None => anonymous_body(request).await?,
    };
    let sent = from_form::<TokenField>(&bytes).ok().map(|form| form.form_token);
    match sent.zip(cx.form_token.as_ref()) {
        Some((sent, expected)) if digest(&[&sent]) == digest(&[expected]) => {
            Ok(Request::from_parts(parts, Body::from(bytes)))
        }
        _ => Err(ApiError::BadFormToken),
    }
}

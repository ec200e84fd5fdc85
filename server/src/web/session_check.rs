//! Middleware that runs before both the API and the console, to check that a session has not signed
//! out.

use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::Response;

use super::auth::cookies::Cookies;
use crate::access::Caller;
use crate::admin::{Admin, ApiError};
use crate::web::http::extract::bearer;
use crate::web::http::{Connection, extract};

/// Marks a request whose session could not be checked, and holds the cause. The session may have
/// signed out on another server, so the request must not change anything.
#[derive(Clone)]
pub struct UncheckedSession(pub ApiError);

/// Removes a signed-out session from the request, and marks the connection as authenticated if the
/// request has valid credentials.
pub async fn check_credentials(
    State(admin): State<Admin>,
    request: Request,
    next: Next,
) -> Response {
    let config = admin.config();
    let connection = Connection::of(&request);
    let (mut parts, body) = request.into_parts();
    let cookies = Cookies::of(&parts.headers, &config);
    let needs_session = !parts.uri.path().starts_with("/assets/");
    let mut is_signed_in = false;
    if let Some((caller, session)) = cookies.session(&config.access).filter(|_| needs_session) {
        // Protect the connection from eviction now, because the database may be slow.
        connection.authenticate();
        let app = extract::parameter(&mut parts, "app").await.ok();
        let has_signed_out =
            admin.has_signed_out(&caller, &session.id(), session.until, app.as_deref()).await;
        is_signed_in = !matches!(has_signed_out, Ok(true));
        match has_signed_out {
            Ok(true) => cookies.hide_session(&mut parts.headers),
            Ok(false) => {}
            Err(error) => {
                parts.extensions.insert(UncheckedSession(error));
            }
        }
    } else if !needs_session {
        cookies.hide_session(&mut parts.headers);
    }
    let token = parts.headers.get(header::AUTHORIZATION).and_then(bearer);
    let has_valid_token =
        || token.and_then(|token| Caller::with_token(token, &config.access)).is_some();
    if is_signed_in || has_valid_token() {
        connection.authenticate();
    } else {
        connection.make_anonymous();
    }
    next.run(Request::from_parts(parts, body)).await
}

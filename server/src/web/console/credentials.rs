//! What a request to the console or the API passes before either of them sees it.

use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::Response;

use super::cookies::Cookies;
use crate::admin::{Admin, ApiError};
use crate::web::api::bearer;
use crate::web::auth::Caller;
use crate::web::http::{Connection, extract};

/// The session may have signed out on another server, so it may change nothing.
#[derive(Clone)]
pub struct UncheckedSession(pub ApiError);

/// Takes a session that has signed out off the request, and tells the connection of valid
/// credentials.
pub async fn check_credentials(
    State(admin): State<Admin>,
    request: Request,
    next: Next,
) -> Response {
    let (config, connection) = (admin.config(), Connection::of(&request));
    let (mut parts, body) = request.into_parts();
    let cookies = Cookies::of(&parts.headers, &config.access);
    let needs_session = !parts.uri.path().starts_with("/assets/");
    let mut is_signed_in = false;
    if let Some((caller, session)) = cookies.session(&config.access).filter(|_| needs_session) {
        // Already, since the database may be slow.
        connection.authenticate();
        let app = extract::parameter(&mut parts, "app").await.ok();
        let ended =
            admin.has_signed_out(&caller, &session.id(), session.until, app.as_deref()).await;
        is_signed_in = !matches!(ended, Ok(true));
        match ended {
            Ok(true) => cookies.hide_session(&mut parts.headers),
            Ok(false) => {}
            Err(refusal) => _ = parts.extensions.insert(UncheckedSession(refusal)),
        }
    } else if !needs_session {
        cookies.hide_session(&mut parts.headers);
    }
    let token = parts.headers.get(header::AUTHORIZATION).and_then(bearer);
    match is_signed_in || token.and_then(|it| Caller::with_token(it, &config.access)).is_some() {
        true => connection.authenticate(),
        false => connection.make_anonymous(),
    }
    next.run(Request::from_parts(parts, body)).await
}

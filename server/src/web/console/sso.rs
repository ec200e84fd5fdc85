//! The two ends of single sign-on: the redirect to the provider, and the way back.

use std::sync::Arc;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use taskbell_backends::log_limit::should_log;
use taskbell_core::limits::truncate;
use taskbell_core::say;
use tracing::{info, warn};

use super::context::PageContext;
use super::forms::go_back;
use super::sign_in::{client_address, sign_in_page, throttled};
use crate::access::sso::{Identity, ProviderError, Sso};
use crate::web::auth::{PendingSignIn, SsoError, SsoFlow};
use crate::web::http::Connection;
use crate::web::http::extract::Query;

const MAX_SHOWN_GROUPS_CHARS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StartQuery {
    back: String,
}

pub async fn start(
    cx: PageContext,
    flow: Extension<Arc<SsoFlow>>,
    Query(StartQuery { back }): Query<StartQuery>,
) -> Response {
    let config = cx.admin.config();
    let Some(sso) = &config.access.sso else { return to_sign_in(&cx) };
    let pending = PendingSignIn::new(&back);
    match flow.start(sso, &pending.authorization).await {
        Ok(url) => {
            pending.store(&mut cx.cookies());
            Redirect::to(url.as_str()).into_response()
        }
        Err(error) => failed(&cx, &back, error),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CallbackQuery {
    state: String,
    code: String,
    error: Option<String>,
    error_description: Option<String>,
}

pub async fn callback(
    cx: PageContext,
    flow: Extension<Arc<SsoFlow>>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    Query(query): Query<CallbackQuery>,
) -> Response {
    let access = &cx.admin.config().access;
    let Some(sso) = &access.sso else { return to_sign_in(&cx) };
    // The state is checked first, so that a link from elsewhere cannot put its own text on the page.
    let pending = PendingSignIn::take(&mut cx.cookies(), &query.state);
    let Some(PendingSignIn { authorization, back, .. }) = pending else {
        if cx.caller.is_some() {
            return go_back(&cx, "").into_response();
        }
        let problem =
            cx.t("This sign-in has expired, or did not start in this browser. Try again.");
        return refuse(&cx, StatusCode::BAD_REQUEST, "", problem);
    };
    if let Some(code) = &query.error {
        let error = ProviderError::refusal(sso, code, query.error_description.as_deref());
        if should_log(&["sso refusal"]) {
            warn!(%error, "the provider refused a sign-in");
        }
        return failed(&cx, &back, error.into());
    }
    let address = client_address(&headers, &connection, access);
    let identity = match flow.finish(sso, &query.code, &authorization, address).await {
        Ok(identity) => identity,
        Err(error) => return failed(&cx, &back, error),
    };
    let (user, subject) = (identity.actor(), &identity.subject);
    if sso.roles(|group| identity.groups.contains(group)).is_empty() {
        let groups = group_list(&identity);
        warn!(user, subject, groups, %address, "a sign-in was refused: sso.groups gives it no role");
        return refuse(&cx, StatusCode::FORBIDDEN, &back, &no_role(&cx, sso, &identity));
    }
    info!(user, subject, %address, "signed in");
    connection.authenticate();
    cx.cookies().begin_sso_session(&identity, sso, access);
    go_back(&cx, &back).into_response()
}

fn no_role(cx: &PageContext, sso: &Sso, identity: &Identity) -> String {
    let refusal = say!(
        "You signed in as {name}, but have no role in Taskbell. Ask an administrator for access.",
        name = identity.name
    );
    let groups = match identity.groups.is_empty() {
        true => say!("The provider sent no groups in the claim {claim}.", claim = sso.groups_claim),
        false => say!("Your groups: {groups}", groups = group_list(identity)),
    };
    format!("{} {}", cx.say(&refusal), cx.say(&groups))
}

fn group_list(identity: &Identity) -> String {
    let all = Vec::from_iter(identity.groups.iter().map(String::as_str)).join("; ");
    let start = truncate(&all, MAX_SHOWN_GROUPS_CHARS);
    format!("{start}{}", if start.len() < all.len() { "…" } else { "" })
}

fn failed(cx: &PageContext, back: &str, error: SsoError) -> Response {
    let error = match error {
        SsoError::Throttled(wait) => return throttled(cx, "", back, wait),
        SsoError::Provider(error) => error,
    };
    let status = match error {
        ProviderError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNAUTHORIZED,
    };
    refuse(cx, status, back, &cx.say(&say!("Single sign-on failed: {cause}", cause = error)))
}

fn refuse(cx: &PageContext, status: StatusCode, back: &str, problem: &str) -> Response {
    (status, sign_in_page(cx, "", back, Some(problem))).into_response()
}

fn to_sign_in(cx: &PageContext) -> Response {
    Redirect::to(&cx.url("/login")).into_response()
}

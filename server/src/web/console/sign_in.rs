//! The sign-in page, signing in and signing out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_core::name::Name;
use taskbell_core::say;

use super::context::PageContext;
use super::forms::{Form, go_back};
use super::layout;
use super::widgets::{field, hidden};
use crate::access::{Caller, credentials};
use crate::config::Access;
use crate::paths::percent_encode;
use crate::web::auth::cookies::Session;
use crate::web::auth::{Client, PasswordChecker, SignInError, cookies};
use crate::web::http::Connection;
use crate::web::http::extract::Query;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInQuery {
    back: String,
    /// An API token, from the link that `taskbell dev` prints.
    token: Option<String>,
}

pub async fn page(cx: PageContext, Query(query): Query<SignInQuery>) -> Response {
    let access = &cx.admin.config().access;
    let token = query.token.filter(|_| access.allow_token_links);
    if let Some(caller) = token.and_then(|token| Caller::with_token(&token, access)) {
        cx.cookies().begin_session(caller, access);
    } else if cx.caller.is_none() {
        return sign_in_page(&cx, "", &query.back, None).into_response();
    }
    go_back(&cx, &query.back).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInForm {
    name: String,
    password: String,
    back: String,
}

pub async fn submit(
    cx: PageContext,
    checker: Extension<Arc<PasswordChecker>>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    Form(SignInForm { name, password, back }): Form<SignInForm>,
) -> Response {
    let access = &cx.admin.config().access;
    let page_with_error = |problem| sign_in_page(&cx, &name, &back, Some(problem));
    let account = access.accounts.get(Name::fold(&name).as_str());
    let device = account.and_then(|account| cx.cookies().device(account));
    let client = Client { address: client_address(&headers, &connection, access), device };
    match checker.sign_in(&name, password, client, &connection, access).await {
        Ok(caller) => {
            if let Some(account) = account {
                cx.cookies().remember_device(account);
            }
            cx.cookies().begin_session(caller, access);
            go_back(&cx, &back).into_response()
        }
        Err(SignInError::WrongPassword) => {
            (StatusCode::UNAUTHORIZED, page_with_error(cx.t("The name or the password is wrong.")))
                .into_response()
        }
        Err(SignInError::Throttled(wait)) => throttled(&cx, &name, &back, wait),
    }
}

pub fn throttled(cx: &PageContext, name: &str, back: &str, wait: Duration) -> Response {
    let seconds = wait.as_secs() + 1;
    let problem = cx.say(&say!(
        "Too many sign-ins have failed. Try again in {seconds} seconds.",
        seconds = seconds
    ));
    let page = sign_in_page(cx, name, back, Some(&problem));
    (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)], page).into_response()
}

pub fn client_address(headers: &HeaderMap, connection: &Connection, access: &Access) -> IpAddr {
    forwarded_for(headers).filter(|_| access.behind_proxy).unwrap_or(connection.address())
}

/// Returns the last address of `X-Forwarded-For`, which the proxy added. A client can forge the
/// others.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let line = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
    line.rsplit(',').next()?.trim().parse().ok()
}

pub fn sign_in_page(cx: &PageContext, name: &str, back: &str, problem: Option<&str>) -> Markup {
    let access = &cx.admin.config().access;
    let token = cx.form_token.clone().unwrap_or_else(credentials::random_secret);
    cx.cookies().set_signed(cookies::FORM_TOKEN, token.clone());
    let content = html! {
        section.card.narrow {
            h1 { (cx.t("Sign in")) }
            @if let Some(problem) = problem { p.banner.bad role="alert" { (problem) } }
            @if let Some(sso) = &access.sso {
                // A link, because the policy's `form-action` forbids a form's redirect to the provider.
                a.button.primary href={ (sso.start_url) "?back=" (percent_encode(back)) } { (cx.t("Sign in with single sign-on")) }
            }
            @if access.allow_token_links {
                p { (cx.t("Open the link that `taskbell dev` printed.")) }
            } @else if access.users().next().is_none() {
                @if access.sso.is_none() { p { (cx.t("No user is configured. `taskbell access user NAME` makes one.")) } }
            } @else {
                @if access.sso.is_some() { hr; }
                // `data-plain` makes the browser submit this form itself, so that password managers
                // see it.
                form.stack method="post" action=(cx.url("/login")) data-plain {
                    (hidden(&[("form_token", &token), ("back", back)]))
                    (field(cx.t("User name"), html! {
                        input name="name" value=(name) required autofocus[name.is_empty()]
                            autocomplete="username" autocapitalize="off";
                    }))
                    (field(cx.t("Password"), html! {
                        input name="password" type="password" required autofocus[!name.is_empty()]
                            autocomplete="current-password";
                    }))
                    button.primary[access.sso.is_none()] { (cx.t("Sign in")) }
                }
            }
        }
    };
    layout::page(cx, cx.t("Sign in"), content)
}

pub async fn sign_out(cx: PageContext) -> Redirect {
    let session = cx.cookies().session(&cx.admin.config().access);
    if let Some((caller, session)) = session {
        // Another copy of the cookie may have been extended, so use the latest possible expiry.
        cx.admin.sign_out(&caller.actor, session.id(), Session::expiry().max(session.until)).await;
    }
    cx.cookies().remove(cookies::SESSION);
    Redirect::to(&cx.url("/login"))
}

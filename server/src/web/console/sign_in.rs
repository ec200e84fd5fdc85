//! Signing in and out.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_core::name::Name;
use taskbell_core::say;

use super::cookies::Session;
use super::guard::{Form, go_back};
use super::viewer::Viewer;
use super::widgets::{field, hidden};
use super::{cookies, layout};
use crate::web::auth::{Caller, Client, Denial, Doorman, credentials};
use crate::web::http::Connection;
use crate::web::http::extract::Query;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arrival {
    back: String,
    token: Option<String>,
}

pub async fn page(v: Viewer, Query(arrival): Query<Arrival>) -> Response {
    let access = &v.admin.config().access;
    let token = arrival.token.filter(|_| access.links_sign_in);
    if let Some(caller) = token.and_then(|token| Caller::with_token(&token, access)) {
        v.cookies().begin_session(caller, access);
    } else if v.caller.is_none() {
        return sign_in_page(&v, "", &arrival.back, None).into_response();
    }
    go_back(&arrival.back).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Attempt {
    name: String,
    password: String,
    back: String,
}

pub async fn with_password(
    v: Viewer,
    doorman: Extension<Arc<Doorman>>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    Form(Attempt { name, password, back }): Form<Attempt>,
) -> Response {
    let access = &v.admin.config().access;
    let again = |problem| sign_in_page(&v, &name, &back, Some(problem));
    let forwarded = forwarded_for(&headers).filter(|_| access.behind_proxy);
    let account = access.accounts.get(Name::normalize(&name).as_str());
    let device = account.and_then(|account| v.cookies().device(account));
    let client = Client { address: forwarded.unwrap_or(connection.address()), device };
    match doorman.admit(&name, password, client, &connection, access).await {
        Ok(caller) => {
            account.into_iter().for_each(|account| v.cookies().remember_device(account));
            v.cookies().begin_session(caller, access);
            go_back(&back).into_response()
        }
        Err(Denial::Wrong) => {
            (StatusCode::UNAUTHORIZED, again(v.t("The name or the password is wrong.")))
                .into_response()
        }
        Err(Denial::Throttled(wait)) => {
            let seconds = wait.as_secs() + 1;
            let problem = v.say(&say!(
                "Too many sign-ins have failed. Try again in {seconds} seconds.",
                seconds = seconds
            ));
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)], again(&problem))
                .into_response()
        }
    }
}

/// Only the last address is the proxy's own word; a client can send the others.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let line = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
    line.rsplit(',').next()?.trim().parse().ok()
}

fn sign_in_page(v: &Viewer, name: &str, back: &str, problem: Option<&str>) -> Markup {
    let access = &v.admin.config().access;
    let token = v.form_token.clone().unwrap_or_else(credentials::random_secret);
    v.cookies().set_signed(cookies::FORM_TOKEN, token.clone());
    let content = html! {
        section.card.narrow {
            h1 { (v.t("Sign in")) }
            @if access.links_sign_in {
                p { (v.t("Open the link that `taskbell dev` printed.")) }
            } @else if access.users().next().is_none() {
                p { (v.t("No user is configured. `taskbell access user NAME` makes one.")) }
            } @else {
                // The browser sends this one itself, so that a password manager sees it.
                form.stack method="post" action="/login" data-plain {
                    (hidden(&[("form_token", &token), ("back", back)]))
                    @if let Some(problem) = problem { p.banner.bad role="alert" { (problem) } }
                    (field(v.t("User name"), html! {
                        input name="name" value=(name) required autofocus[name.is_empty()]
                            autocomplete="username" autocapitalize="off";
                    }))
                    (field(v.t("Password"), html! {
                        input name="password" type="password" required autofocus[!name.is_empty()]
                            autocomplete="current-password";
                    }))
                    button.primary { (v.t("Sign in")) }
                }
            }
        }
    };
    layout::page(v, v.t("Sign in"), content)
}

pub async fn leave(v: Viewer) -> Redirect {
    let session = v.cookies().session(&v.admin.config().access);
    if let Some((caller, session)) = session {
        // Another copy of the cookie may have been prolonged since.
        v.admin.sign_out(&caller.actor, session.id(), Session::expiry().max(session.until)).await;
    }
    v.cookies().remove(cookies::SESSION);
    Redirect::to("/login")
}

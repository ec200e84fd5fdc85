//! Asking before a form is carried out. The server words the question from the form that it got, so
//! that what is confirmed is what is done.

use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use maud::html;
use serde::de::DeserializeOwned;

use super::layout;
use super::viewer::Viewer;
use super::widgets::hidden;
use crate::admin::{ApiError, Result};
use crate::web::http::extract::{body, from_form};

/// The field that a form is sent again with. One that may need a question has it blank at first.
pub const CONFIRMED: &str = "confirmed";

/// A form, and the means to ask about it.
pub struct Confirmable<T>(pub T, pub Confirmation);

pub struct Confirmation {
    fields: Vec<(String, String)>,
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Confirmable<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = body(request).await?;
        Ok(Self(from_form(&bytes)?, Confirmation { fields: from_form(&bytes)? }))
    }
}

impl Confirmation {
    /// The token of the question that was confirmed, or blank if none was yet.
    pub fn token(&self) -> Option<&str> {
        self.fields.iter().find(|(name, _)| name == CONFIRMED).map(|(_, token)| token.as_str())
    }

    /// The response that asks, unless the form has confirmed this token.
    pub fn ask(&self, v: &Viewer, question: &str, token: &str) -> Option<Response> {
        self.token().filter(|confirmed| *confirmed != token)?;
        if v.is_script {
            return Some(([("taskbell-confirm", token)], question.to_owned()).into_response());
        }
        let fields = self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let fields = fields.filter(|(name, _)| *name != CONFIRMED).chain([(CONFIRMED, token)]);
        let title = v.t("Please confirm");
        let content = html! {
            section.card.narrow {
                h1 { (title) }
                @for line in question.lines() { p { (line) } }
                form method="post" action=(v.address) {
                    (hidden(&Vec::from_iter(fields)))
                    button.grave { (v.t("Confirm")) }
                }
            }
        };
        Some(layout::page(v, title, content).into_response())
    }
}

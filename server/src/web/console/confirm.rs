//! Asks for confirmation before a form takes effect. The server builds the prompt from the form
//! that it received, so that the user confirms exactly what will be done.

use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use maud::html;
use serde::de::DeserializeOwned;

use super::context::PageContext;
use super::layout;
use super::widgets::hidden;
use crate::admin::{ApiError, Result};
use crate::web::http::extract::{body, from_form};

/// The form field that holds the confirmation token. A form that may need confirmation first sends
/// it blank, and is then sent again with the token of the prompt.
pub const CONFIRMED: &str = "confirmed";

/// Extracts a form, together with what is needed to ask for its confirmation.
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
    /// The token of the prompt that was confirmed. It is blank if none has been confirmed yet, and
    /// `None` if the form has no such field.
    pub fn token(&self) -> Option<&str> {
        self.fields.iter().find(|(name, _)| name == CONFIRMED).map(|(_, token)| token.as_str())
    }

    /// Returns a response that shows the prompt, unless the form has already confirmed this token
    /// or has no confirmation field.
    pub fn ask(&self, cx: &PageContext, prompt: &str, token: &str) -> Option<Response> {
        if self.token()? == token {
            return None;
        }
        if cx.is_script {
            return Some(([("taskbell-confirm", token)], prompt.to_owned()).into_response());
        }
        let fields = self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let fields = fields.filter(|(name, _)| *name != CONFIRMED).chain([(CONFIRMED, token)]);
        let title = cx.t("Please confirm");
        let content = html! {
            section.card.narrow {
                h1 { (title) }
                @for line in prompt.lines() { p { (line) } }
                form method="post" action=(cx.address) {
                    (hidden(&Vec::from_iter(fields)))
                    button.grave { (cx.t("Confirm")) }
                }
            }
        };
        Some(layout::page(cx, title, content).into_response())
    }
}

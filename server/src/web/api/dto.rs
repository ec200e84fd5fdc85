//! The JSON that the API takes and gives. The command line speaks it too.

mod actions;
mod controls;
mod history;
mod stats;
mod tasks;

use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::Page;
use utoipa::ToSchema;

pub use self::actions::*;
pub use self::controls::*;
pub use self::history::*;
pub use self::stats::*;
pub use self::tasks::*;
use crate::admin::ApiError;
use crate::admin::roles::Role;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// closed, unauthenticated, forbidden, no_such_app, no_such_task, no_such_route, wrong_method,
    /// id_taken, edited_meanwhile, malformed, invalid, timed_out, too_large or unavailable.
    pub code: String,
    /// For people. Its wording may change.
    pub message: String,
    /// The field at fault, if one is.
    pub field: Option<String>,
}

impl From<&ApiError> for Problem {
    fn from(refusal: &ApiError) -> Self {
        let field = refusal.field().map(str::to_owned);
        Self { code: refusal.code().into(), message: refusal.to_string(), field }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AppView {
    pub name: String,
    /// viewer, operator or admin.
    #[schema(value_type = String)]
    pub role: Role,
}

/// A whole list. An answer is never a bare array, which could not gain a field.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct List<Item> {
    pub items: Vec<Item>,
}

impl<Item> FromIterator<Item> for List<Item> {
    fn from_iter<Items: IntoIterator<Item = Item>>(items: Items) -> Self {
        Self { items: items.into_iter().collect() }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Paged<Item> {
    pub items: Vec<Item>,
    /// The `cursor` of the next page. A page may be short, and only null ends the list.
    pub next: Option<String>,
}

impl<Item> Paged<Item> {
    pub fn of<Row>(page: Page<Row, impl ToString>, show: impl Fn(Row) -> Item) -> Self {
        let next = page.next.map(|next| next.to_string());
        Self { items: page.items.into_iter().map(show).collect(), next }
    }
}

//! The JSON types of the API's requests and responses. The command line uses them too.
//!
//! Their names and doc comments appear in the OpenAPI document.

mod actions;
mod bulk;
mod controls;
mod debounce;
mod history;
mod limits;
mod sets;
mod stats;
mod steps;
mod tasks;
mod types;
mod upcoming;

use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::Page;
use utoipa::ToSchema;

pub use self::actions::*;
pub use self::bulk::*;
pub use self::controls::*;
pub use self::debounce::*;
pub use self::history::*;
pub use self::limits::*;
pub use self::sets::*;
pub use self::stats::*;
pub use self::steps::*;
pub use self::tasks::*;
pub use self::types::*;
pub use self::upcoming::*;
use crate::access::Role;
use crate::admin::ApiError;

/// The body of an error response.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// closed, unauthenticated, forbidden, no_such_app, no_such_task, no_such_attempt,
    /// no_such_bulk_action, no_such_route, wrong_method, id_taken, already_running,
    /// edited_meanwhile, malformed, invalid, timed_out, too_large or unavailable.
    pub code: String,
    /// A message for people. Its wording may change.
    pub message: String,
    /// The field that caused the error, if there is one.
    pub field: Option<String>,
}

impl From<&ApiError> for Problem {
    fn from(error: &ApiError) -> Self {
        let field = error.field().map(str::to_owned);
        Self { code: error.code().into(), message: error.to_string(), field }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AppView {
    pub name: String,
    /// viewer, operator or admin.
    #[schema(value_type = String)]
    pub role: Role,
}

// No response is a bare array, because an array could never gain a field.
/// A complete list.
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
    /// The `cursor` of the next page. Only null marks the end.
    pub next: Option<String>,
    /// The `cursor` of the previous page.
    pub previous: Option<String>,
    /// The number of matches on all pages. Counting stops at 10,000.
    pub total: u64,
    /// If not, there may be more than `total`.
    pub is_total_exact: bool,
}

impl<Item> Paged<Item> {
    pub fn of<Row>(
        Page { items, next, previous, total }: Page<Row>,
        convert: impl Fn(Row) -> Item,
    ) -> Self {
        let items = items.into_iter().map(convert).collect();
        Self { items, next, previous, total: total.count, is_total_exact: total.is_exact }
    }
}

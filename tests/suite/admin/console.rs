//! The web console, in a real browser and over plain HTTP.

mod appearance;
pub(crate) mod browser;
pub(crate) mod driver;
mod incident;
mod keyboard;
pub(crate) mod locators;
mod operations;
mod routes;
mod sessions;
mod sign_ins;
mod stale_pages;
mod stats;
mod tasks;

use reqwest::Method;

use crate::support::api::escaped;

/// Returns the console's routes, with their placeholders.
fn console_routes() -> Vec<(Method, String)> {
    let all = taskbell_server::web::routes().into_iter();
    all.filter(|(_, path)| !path.starts_with("/api/v1")).collect()
}

/// Fills in a route's path for the app `shop` and the task with this id.
fn address(route: &str, id: &str) -> String {
    let id = escaped(id);
    route.replace("{app}", "shop").replace("{id}", &id).replace("{name}", "console.js")
}

/// Its fire times are far in the past or the future, so it never fires during a test.
const RARE_CRON: &str = "0 30 9 1 1 ? 2020,2021,2090-2099";

//! The web console, in a real browser and over plain HTTP.

mod browser;
mod driver;
mod fleet;
mod keyboard;
mod looks;
mod places;
mod stale;
mod tasks;

mod routes;
mod sessions;
mod sign_ins;
mod stats;
pub mod visitor;

use reqwest::Method;

/// The console's routes, as the router writes them.
fn console_routes() -> Vec<(Method, String)> {
    let all = taskbell_server::web::http::routes().into_iter();
    all.filter(|(_, path)| !path.starts_with("/api/v1")).collect()
}

/// A route's path in the app `shop`, for the task with this id.
fn address(route: &str, id: &str) -> String {
    let id = super::api::client::escaped(id);
    route.replace("{app}", "shop").replace("{id}", &id).replace("{name}", "console.js")
}

/// Its slots are long past or far off, so it opens no round by itself.
const RARE_CRON: &str = "0 30 9 1 1 ? 2020,2021,2090-2099";

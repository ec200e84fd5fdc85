//! The web console. Its pages are rendered on the server and work without JavaScript. The script
//! only keeps them up to date and submits forms in place.

mod actions;
mod assets;
mod audit;
mod bulk;
mod calendars;
mod chain;
mod charts;
mod confirm;
mod context;
mod editor;
mod forms;
mod history;
mod issues;
mod labels;
mod layout;
mod limits;
mod links;
mod lists;
mod log;
mod middleware;
mod overview;
mod preferences;
mod reports;
mod rollouts;
mod rounds;
mod sign_in;
mod sso;
mod steps;
mod task;
mod task_actions;
mod tasks;
mod timeline;
mod types;
mod widgets;
mod workers;

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Router};

use super::auth::{PasswordChecker, SsoFlow};
use crate::access::sso::{CALLBACK_PATH, START_PATH};
use crate::admin::{Admin, ApiError};

struct Route(Method, &'static str, MethodRouter);

fn get<H: Handler<T, ()>, T: 'static>(path: &'static str, handler: H) -> Route {
    Route(Method::GET, path, on(MethodFilter::GET, handler))
}

fn post<H: Handler<T, ()>, T: 'static>(path: &'static str, handler: H) -> Route {
    Route(Method::POST, path, on(MethodFilter::POST, handler))
}

/// Every route needs a session, except those that `middleware::is_public` lists.
fn route_table() -> Vec<Route> {
    vec![
        get("/assets/{name}", assets::serve),
        get("/preferences", preferences::save),
        get("/login", sign_in::page),
        post("/login", sign_in::submit),
        get(START_PATH, sso::start),
        get(CALLBACK_PATH, sso::callback),
        post("/logout", sign_in::sign_out),
        get("/", overview::all_apps_page),
        get("/apps/{app}", overview::app_page),
        post("/apps/{app}/act", actions::submit),
        get("/apps/{app}/tasks", tasks::page),
        post("/apps/{app}/tasks", task_actions::submit),
        get("/apps/{app}/tasks/{id}", task::page),
        get("/apps/{app}/tasks/{id}/log", log::page),
        get("/apps/{app}/tasks/{id}/log.txt", log::download),
        get("/apps/{app}/tasks/{id}/steps", steps::page),
        post("/apps/{app}/tasks/{id}/signals", steps::send_signal),
        get("/apps/{app}/tasks/{id}/chain", chain::page),
        get("/apps/{app}/tasks/{id}/edit", editor::edit_page),
        post("/apps/{app}/tasks/{id}/edit", editor::edit),
        get("/apps/{app}/new-task", editor::new_page),
        post("/apps/{app}/new-task", editor::create),
        get("/apps/{app}/fire-times", editor::fire_times),
        get("/apps/{app}/bulk-actions", bulk::page),
        post("/apps/{app}/bulk-actions", bulk::start),
        post("/apps/{app}/bulk-actions/stop", bulk::stop),
        get("/apps/{app}/types", types::list_page),
        get("/apps/{app}/types/{id}", types::page),
        get("/apps/{app}/timeline", timeline::page),
        get("/apps/{app}/history", history::page),
        get("/apps/{app}/workers", workers::page),
        get("/apps/{app}/rollouts", rollouts::page),
        post("/apps/{app}/rollouts", rollouts::save),
        get("/apps/{app}/calendars", calendars::page),
        post("/apps/{app}/calendars", calendars::save),
        get("/apps/{app}/reports", reports::page),
        get("/apps/{app}/reports.csv", reports::download),
        get("/apps/{app}/audit", audit::page),
    ]
}

pub fn router(admin: Admin) -> Router {
    let mut router = Router::new();
    for Route(_, path, handler) in route_table() {
        router = router.route(path, handler);
    }
    router
        .method_not_allowed_fallback(async || ApiError::WrongMethod)
        .fallback(async || ApiError::NoSuchPath)
        .layer(from_fn_with_state(admin, middleware::handle))
        .layer(Extension(Arc::new(PasswordChecker::new())))
        .layer(Extension(Arc::new(SsoFlow::default())))
}

/// Lists the method and path of every route.
pub fn routes() -> Vec<(Method, String)> {
    route_table().into_iter().map(|Route(method, path, _)| (method, path.to_owned())).collect()
}

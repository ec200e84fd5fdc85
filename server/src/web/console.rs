//! The web console. Pages are rendered here, and work without the script, which keeps them live.

mod actions;
mod assets;
mod audit;
mod calendars;
mod charts;
mod cookies;
mod credentials;
mod editor;
mod guard;
mod history;
mod layout;
mod overview;
mod preferences;
mod question;
mod reports;
mod rollouts;
mod rounds;
mod sign_in;
mod task;
mod task_actions;
mod tasks;
mod viewer;
mod widgets;
mod words;
mod workers;

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Router};

pub use self::cookies::signed_in;
pub use self::credentials::check_credentials;
use super::auth::Doorman;
use crate::admin::{Admin, ApiError};

struct Route(Method, &'static str, MethodRouter);

fn get<H: Handler<T, ()>, T: 'static>(path: &'static str, handler: H) -> Route {
    Route(Method::GET, path, on(MethodFilter::GET, handler))
}

fn post<H: Handler<T, ()>, T: 'static>(path: &'static str, handler: H) -> Route {
    Route(Method::POST, path, on(MethodFilter::POST, handler))
}

/// All need a session, except those that `guard::is_public` names.
fn table() -> Vec<Route> {
    vec![
        get("/assets/{name}", assets::serve),
        get("/preferences", preferences::choose),
        get("/login", sign_in::page),
        post("/login", sign_in::with_password),
        post("/logout", sign_in::leave),
        get("/", overview::of_all),
        get("/apps/{app}", overview::of_app),
        post("/apps/{app}/act", actions::on_app),
        get("/apps/{app}/tasks", tasks::page),
        post("/apps/{app}/tasks", task_actions::carry_out),
        get("/apps/{app}/tasks/{id}", task::page),
        get("/apps/{app}/tasks/{id}/edit", editor::edit_page),
        post("/apps/{app}/tasks/{id}/edit", editor::edit),
        get("/apps/{app}/new-task", editor::new_page),
        post("/apps/{app}/new-task", editor::create),
        get("/apps/{app}/fire-times", editor::fire_times),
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
    let add = |router: Router, Route(_, path, handler)| router.route(path, handler);
    (table().into_iter().fold(Router::new(), add))
        .method_not_allowed_fallback(async || ApiError::WrongMethod)
        .fallback(async || ApiError::NoSuchPath)
        .layer(from_fn_with_state(admin, guard::attend))
        .layer(Extension(Arc::new(Doorman::new())))
}

pub fn routes() -> Vec<(Method, String)> {
    table().into_iter().map(|Route(method, path, _)| (method, path.to_owned())).collect()
}

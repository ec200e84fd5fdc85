//! Serves every route both with and without the path prefix, so that a proxy may strip it or not, and
//! probes need not know it.

use axum::Router;
use axum::extract::Request;
use tower::ServiceExt;

use crate::admin::Admin;
use crate::paths::Prefix;

/// The first segments of the server's own paths.
const ROOTS: [&str; 11] = [
    "api",
    "apps",
    "assets",
    "gateway",
    "healthz",
    "login",
    "logout",
    "metrics",
    "preferences",
    "readyz",
    "xxl-job",
];

pub fn with_or_without(routes: Router, admin: Admin) -> Router {
    let strip = move |mut request: Request| {
        let address = request.uri().path_and_query().map_or("/", |address| address.as_str());
        let stripped = without(&admin.config().prefix(), address);
        if let Some(uri) = stripped.and_then(|address| address.parse().ok()) {
            *request.uri_mut() = uri;
        }
        request
    };
    // A layer on `routes` would run only after a route has been chosen.
    Router::new().fallback_service(routes.with_state(()).map_request(strip))
}

/// Returns `None` if there is no prefix to remove.
fn without(prefix: &Prefix, address: &str) -> Option<String> {
    let rest = prefix.strip(address).filter(|rest| rest.len() < address.len())?;
    let rest = if rest.starts_with('/') { rest.to_owned() } else { format!("/{rest}") };
    let is_own = |address: &str| {
        address.split(['/', '?']).nth(1).is_some_and(|it| it.is_empty() || ROOTS.contains(&it))
    };
    // A prefix such as `/apps` also starts paths that a proxy has already stripped.
    (is_own(&rest) || !is_own(address)).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_is_removed_once_and_only_as_whole_segments() {
        for (prefix, address, expected) in [
            ("", "/apps/shop", "/apps/shop"),
            ("/bell", "/bell", "/"),
            ("/bell", "/bell?span=day", "/?span=day"),
            ("/bell", "/bell/apps/bell?a=/bell", "/apps/bell?a=/bell"),
            ("/bell", "/bell/nowhere", "/nowhere"),
            ("/bell", "/bells/apps", "/bells/apps"),
            ("/bell", "/healthz", "/healthz"),
            ("/apps", "/apps/apps/shop", "/apps/shop"),
            ("/apps", "/apps/shop", "/apps/shop"),
            ("/apps/bell", "/apps/bell/", "/"),
            ("/api", "/api/api/v1/apps", "/api/v1/apps"),
            ("/api", "/api/v1/apps", "/api/v1/apps"),
        ] {
            let prefix = Prefix::of(Some(&format!("https://ops.example.com{prefix}")));
            assert_eq!(without(&prefix, address).as_deref().unwrap_or(address), expected);
        }
    }

    #[test]
    fn the_roots_cover_the_api_and_the_console() {
        for (_, path) in crate::web::routes() {
            assert!(path == "/" || ROOTS.contains(&path.split('/').nth(1).unwrap()), "{path}");
        }
    }
}

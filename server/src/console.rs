use axum::Router;
use axum::http::{HeaderMap, Method};
pub fn router(_: crate::desk::Desk) -> Router {
    Router::new()
}
pub fn routes() -> Vec<(Method, String)> {
    Vec::new()
}
pub fn signed_in(_: &HeaderMap, _: &crate::config::Access) -> Option<crate::access::Caller> {
    None
}

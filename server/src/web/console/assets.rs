//! The style sheet, the script and the icon, from inside the binary.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;
use taskbell_core::name::digest;

use crate::admin::{ApiError, Result};
use crate::web::http::extract::Named;

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../../../assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../../../assets/console.js")),
    ("bell.svg", "image/svg+xml", include_str!("../../../assets/bell.svg")),
];

/// The address changes with the content, so browsers may keep what they have.
pub fn url(name: &str) -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| digest(&ASSETS.map(|(.., text)| text)));
    format!("/assets/{name}?{}", &VERSION[..8])
}

pub async fn serve(Named(name): Named) -> Result<impl IntoResponse> {
    let (_, kind, text) = ASSETS.into_iter().find(|it| it.0 == name).ok_or(ApiError::NoSuchPath)?;
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=86400")], text))
}

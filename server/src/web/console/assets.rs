//! Serves the style sheet, the script and the icon, which are embedded in the binary.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;
use taskbell_core::name::digest;

use super::context::PageContext;
use crate::admin::{ApiError, Result};
use crate::web::http::extract::Named;

/// Each asset's name, content type and content.
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../../../assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../../../assets/console.js")),
    ("bell.svg", "image/svg+xml", include_str!("../../../assets/bell.svg")),
];

/// The URL includes a hash of the assets, so that browsers can cache them.
pub fn url(cx: &PageContext, name: &str) -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| digest(&ASSETS.map(|(.., text)| text)));
    cx.url(&format!("/assets/{name}?{}", &VERSION[..8]))
}

pub async fn serve(Named(name): Named) -> Result<impl IntoResponse> {
    let asset = ASSETS.into_iter().find(|(asset_name, ..)| *asset_name == name);
    let (_, content_type, text) = asset.ok_or(ApiError::NoSuchPath)?;
    Ok(([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "max-age=86400")], text))
}

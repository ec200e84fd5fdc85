//! Choosing a language or a theme.

use axum::response::Redirect;
use serde::Deserialize;

use super::cookies;
use super::guard::go_back;
use super::viewer::Viewer;
use crate::language::Language;
use crate::web::http::extract::Query;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Preference {
    language: String,
    theme: String,
    back: String,
}

pub async fn choose(v: Viewer, Query(wanted): Query<Preference>) -> Redirect {
    if let Some(language) = Language::of_tag(&wanted.language) {
        v.cookies().set_plain(cookies::LANGUAGE, language.tag().into());
    }
    if ["light", "dark", "system"].contains(&wanted.theme.as_str()) {
        v.cookies().set_plain(cookies::THEME, wanted.theme);
    }
    go_back(&wanted.back)
}

//! Saves the choice of a language or a theme in a cookie.

use axum::response::Redirect;
use serde::Deserialize;

use super::context::PageContext;
use super::forms::go_back;
use crate::language::Language;
use crate::web::auth::cookies;
use crate::web::http::extract::Query;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Preference {
    language: String,
    theme: String,
    back: String,
}

pub async fn save(cx: PageContext, Query(preference): Query<Preference>) -> Redirect {
    if let Some(language) = Language::from_tag(&preference.language) {
        cx.cookies().set_plain(cookies::LANGUAGE, language.tag().into());
    }
    if ["light", "dark", "system"].contains(&preference.theme.as_str()) {
        cx.cookies().set_plain(cookies::THEME, preference.theme);
    }
    go_back(&cx, &preference.back)
}

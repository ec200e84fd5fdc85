//! What the pages of filtered lists share: the total, the links to other pages, and bad filters.

use axum::http::StatusCode;
use maud::{Markup, html};
use taskbell_backends::store::admin::{Page, Total};
use taskbell_core::say;

use super::context::PageContext;
use super::widgets::{count, prose};
use crate::admin::{ApiError, Result};

/// Renders a list. If a filter is wrong, it renders the error instead, so that the page still has
/// the filters as they were typed.
pub fn or_bad_filter<T>(
    cx: &PageContext,
    found: Result<T>,
    render: impl FnOnce(T) -> Markup,
) -> Result<(StatusCode, Markup)> {
    match found {
        Ok(found) => Ok((StatusCode::OK, render(found))),
        Err(error @ ApiError::Invalid { field, .. }) => Ok((
            error.status(),
            html! { p.banner.bad role="alert" data-field=(field) { (prose(&cx.error(&error))) } },
        )),
        Err(error) => Err(error),
    }
}

pub fn total(cx: &PageContext, total: Total) -> String {
    let count = count(total.count);
    cx.say(&if total.is_exact {
        say!("{count} in all", count = count)
    } else {
        say!("over {count}", count = count)
    })
}

/// The total, and links to the first, the previous and the next page. `url` takes a cursor.
pub fn pager<T>(
    cx: &PageContext,
    page: &Page<T>,
    url: impl Fn(Option<String>) -> String,
) -> Markup {
    html! {
        nav.pager aria-label=(cx.t("Pages")) {
            @if page.total.count > 0 { span #total .quiet { (total(cx, page.total)) } }
            @if page.previous.is_some() {
                a.button href=(url(None)) { (cx.t("First page")) }
                a.button href=(url(page.previous.clone())) rel="prev" { (cx.t("Previous page")) }
            }
            @if page.next.is_some() { a.button href=(url(page.next.clone())) rel="next" { (cx.t("Next page")) } }
        }
    }
}

//! The layout that all pages share: the header, the menus, the tabs and the footer.

use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::context::PageContext;
use super::widgets::{app_url, form, prose};
use crate::admin::{ApiError, AppHandle};
use crate::language::Language;
use crate::paths::percent_encode;

/// Renders a page of an app. `tab` is the path of the tab to highlight.
pub fn app_page(
    cx: &PageContext,
    app: &AppHandle,
    tab: &str,
    title: &str,
    content: Markup,
) -> Markup {
    let tabs = [
        ("", cx.t("Overview")),
        ("/tasks", cx.t("Tasks")),
        ("/history", cx.t("History")),
        ("/types", cx.t("Types")),
        ("/timeline", cx.t("Timeline")),
        ("/workers", cx.t("Workers")),
        ("/rollouts", cx.t("Rollouts")),
        ("/calendars", cx.t("Calendars")),
        ("/reports", cx.t("Reports")),
        ("/audit", cx.t("Audit")),
    ];
    let tabs = html! {
        nav.tabs aria-label=(app.name) {
            @for (path, label) in tabs {
                a href=(app_url(app, path)) aria-current=[(path == tab).then_some("page")] { (label) }
            }
        }
    };
    frame(cx, &format!("{title} · {}", app.name), Some((app, tabs)), content)
}

pub fn page(cx: &PageContext, title: &str, content: Markup) -> Markup {
    frame(cx, title, None, content)
}

pub fn error_page(cx: &PageContext, error: &ApiError) -> Markup {
    let title = cx.t("That did not work");
    let content = html! {
        section.card.narrow {
            h1 { (title) }
            p role="alert" { (prose(&cx.error(error))) }
            p { a href=(cx.url("/")) { (cx.t("Go to the overview")) } }
        }
    };
    page(cx, title, content)
}

fn frame(
    cx: &PageContext,
    title: &str,
    app: Option<(&AppHandle, Markup)>,
    content: Markup,
) -> Markup {
    let (app, tabs) = app.unzip();
    html! {
        (DOCTYPE)
        html lang=(cx.language.tag()) data-theme=[cx.theme] data-zone=(cx.zone_name) data-prefix=(cx.prefix) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Taskbell" }
                link rel="icon" href=(assets::url(cx, "bell.svg"));
                link rel="stylesheet" href=(assets::url(cx, "console.css"));
                script defer src=(assets::url(cx, "console.js")) {}
            }
            body {
                a.skip href="#content" { (cx.t("Skip to the content")) }
                header.top {
                    div.bar {
                        a.brand href=(cx.url("/")) { img src=(assets::url(cx, "bell.svg")) alt=""; span { "Taskbell" } }
                        (app_menu(cx, app))
                        (user_menu(cx, app))
                    }
                    @if let Some(tabs) = tabs { (tabs) }
                }
                main #content tabindex="-1" {
                    p #stale .banner.warn role="status" hidden
                        data-offline=(cx.t("The server does not answer."))
                        data-sign-in=(cx.t("Sign in, in a new tab")) data-overwrite=(cx.t("Save mine anyway")) {
                        (cx.t("This page is not being updated.")) " " span {}
                    }
                    p #paused .banner.warn role="status" hidden { (cx.t("Part of this page is not updated while you type or select in it.")) }
                    @if let Some(notice) = cx.take_notice() {
                        p #notice .banner.busy role="status" { (notice) }
                    }
                    (content)
                }
                footer { @if cx.caller.is_some() { (cx.t("Times are shown in")) " " (cx.zone_name) } }
            }
        }
    }
}

fn app_menu(cx: &PageContext, current: Option<&AppHandle>) -> Markup {
    let Some(caller) = &cx.caller else { return html! {} };
    html! {
        details.menu {
            summary { (current.map_or(cx.t("All apps"), |app| &app.name)) }
            div {
                a href=(cx.url("/")) { (cx.t("All apps")) }
                @for app in cx.admin.apps(caller) { a href=(app_url(&app, "")) { (app.name) } }
            }
        }
    }
}

fn user_menu(cx: &PageContext, app: Option<&AppHandle>) -> Markup {
    let preference_url = |choice: &str| {
        cx.url(&format!("/preferences?{choice}&back={}", percent_encode(&cx.address)))
    };
    let themes = [
        (None, cx.t("System theme")),
        (Some("light"), cx.t("Light")),
        (Some("dark"), cx.t("Dark")),
    ];
    let (other, name) = match cx.language {
        Language::English => (Language::Chinese, "中文"),
        Language::Chinese => (Language::English, "English"),
    };
    html! {
        a.language href=(preference_url(&format!("language={}", other.tag()))) lang=(other.tag()) { (name) }
        details.menu.own {
            summary { (cx.caller.as_ref().map_or(cx.t("Theme"), |caller| &caller.actor)) }
            div {
                @if let Some(app) = app { small { (app.name) " · " (cx.role(app.role)) } }
                @for (theme, label) in themes {
                    a href=(preference_url(&format!("theme={}", theme.unwrap_or("system"))))
                        aria-current=[(theme == cx.theme).then_some("true")] { (label) }
                }
                @if cx.caller.is_some() {
                    hr;
                    a href=(cx.url("/api/v1/openapi.json")) { (cx.t("API description")) }
                    (form(cx, &cx.url("/logout"), html! { button { (cx.t("Sign out")) } }))
                }
            }
        }
    }
}

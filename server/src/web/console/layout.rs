//! The frame around every page.

use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::viewer::Viewer;
use super::widgets::{app_url, form, prose};
use crate::admin::{ApiError, AppDesk};
use crate::language::Language;
use crate::web::paths::escaped;

/// A page of an app, under the tab whose path is `tab`.
pub fn app_page(v: &Viewer, app: &AppDesk, tab: &str, title: &str, content: Markup) -> Markup {
    let tabs = [
        ("", v.t("Overview")),
        ("/tasks", v.t("Tasks")),
        ("/history", v.t("History")),
        ("/workers", v.t("Workers")),
        ("/rollouts", v.t("Rollouts")),
        ("/calendars", v.t("Calendars")),
        ("/reports", v.t("Reports")),
        ("/audit", v.t("Audit")),
    ];
    let tabs = html! {
        nav.tabs aria-label=(app.name) {
            @for (path, label) in tabs {
                a href=(app_url(app, path)) aria-current=[(path == tab).then_some("page")] { (label) }
            }
        }
    };
    frame(v, &format!("{title} · {}", app.name), Some((app, tabs)), content)
}

pub fn page(v: &Viewer, title: &str, content: Markup) -> Markup {
    frame(v, title, None, content)
}

pub fn refusal(v: &Viewer, refusal: &ApiError) -> Markup {
    let title = v.t("That did not work");
    let content = html! {
        section.card.narrow {
            h1 { (title) }
            p role="alert" { (prose(&v.say(&refusal.sentence()))) }
            p { a href="/" { (v.t("Go to the overview")) } }
        }
    };
    page(v, title, content)
}

fn frame(v: &Viewer, title: &str, app: Option<(&AppDesk, Markup)>, content: Markup) -> Markup {
    let (app, tabs) = app.unzip();
    html! {
        (DOCTYPE)
        html lang=(v.language.tag()) data-theme=[v.theme] data-zone=(v.zone_name) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Taskbell" }
                link rel="icon" href=(assets::url("bell.svg"));
                link rel="stylesheet" href=(assets::url("console.css"));
                script defer src=(assets::url("console.js")) {}
            }
            body {
                a.skip href="#content" { (v.t("Skip to the content")) }
                header.top {
                    div.bar {
                        a.brand href="/" { img src=(assets::url("bell.svg")) alt=""; span { "Taskbell" } }
                        (app_menu(v, app))
                        (own_menu(v, app))
                    }
                    @if let Some(tabs) = tabs { (tabs) }
                }
                main #content tabindex="-1" {
                    p #stale .banner.warn role="status" hidden
                        data-offline=(v.t("The server does not answer.")) {
                        (v.t("This page is not being updated.")) " " span {}
                    }
                    @if let Some(notice) = v.take_notice() {
                        p #notice .banner.busy role="status" { (notice) }
                    }
                    (content)
                }
                footer { @if v.caller.is_some() { (v.t("Times are shown in")) " " (v.zone_name) } }
            }
        }
    }
}

fn app_menu(v: &Viewer, current: Option<&AppDesk>) -> Markup {
    let Some(caller) = &v.caller else { return html! {} };
    html! {
        details.menu {
            summary { (current.map_or(v.t("All apps"), |app| &app.name)) }
            div {
                a href="/" { (v.t("All apps")) }
                @for app in v.admin.apps(caller) { a href=(app_url(&app, "")) { (app.name) } }
            }
        }
    }
}

fn own_menu(v: &Viewer, app: Option<&AppDesk>) -> Markup {
    let prefer = |choice: &str| format!("/preferences?{choice}&back={}", escaped(&v.address));
    let themes =
        [(None, v.t("System theme")), (Some("light"), v.t("Light")), (Some("dark"), v.t("Dark"))];
    let (other, name) = match v.language {
        Language::English => (Language::Chinese, "中文"),
        Language::Chinese => (Language::English, "English"),
    };
    html! {
        a.language href=(prefer(&format!("language={}", other.tag()))) lang=(other.tag()) { (name) }
        details.menu.own {
            summary { (v.caller.as_ref().map_or(v.t("Theme"), |caller| &caller.actor)) }
            div {
                @if let Some(app) = app { small { (app.name) " · " (v.role(app.role)) } }
                @for (theme, label) in themes {
                    a href=(prefer(&format!("theme={}", theme.unwrap_or("system"))))
                        aria-current=[(theme == v.theme).then_some("true")] { (label) }
                }
                @if v.caller.is_some() {
                    hr;
                    a href="/api/v1/openapi.json" { (v.t("API description")) }
                    (form(v, "/logout", html! { button { (v.t("Sign out")) } }))
                }
            }
        }
    }
}

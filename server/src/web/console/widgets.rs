//! The small parts that pages are made of.

use std::collections::BTreeMap;

use maud::{Markup, Render, html};
use serde::Serialize;
use serde_json::value::RawValue;
use taskbell_core::control::Control;
use taskbell_core::control::operation::Revisions;

use super::viewer::Viewer;
use crate::admin::AppDesk;
use crate::web::paths::task_url;

pub fn app_url(app: &AppDesk, rest: &str) -> String {
    format!("/apps/{}{rest}", app.name)
}

pub fn query_url(app: &AppDesk, path: &str, query: impl Serialize) -> String {
    app_url(app, &format!("{path}?{}", serde_html_form::to_string(query).unwrap_or_default()))
}

pub fn task_link(app: &str, id: &str) -> Markup {
    html! { a.id href=(task_url(app, id, "")) { (id) } }
}

pub fn type_link(app: &AppDesk, task_type: &str) -> Markup {
    html! { a.plain href=(query_url(app, "/tasks", [("type", task_type)])) { (task_type) } }
}

/// The colour of a thing, which is never the only sign of its state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Busy,
    Warn,
    Bad,
    Quiet,
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(match self {
            Self::Good => "good",
            Self::Busy => "busy",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Quiet => "quiet",
        });
    }
}

pub fn badge(tone: Tone, label: &str) -> Markup {
    html! { span.badge.(tone) { (label) } }
}

/// The script sends it, and shows a refusal beside it so that nothing typed is lost.
///
/// After Back, a browser would put the old ticks and texts into the fresh page by their position:
/// on other tasks, and beside a newer revision. `autocomplete` turns that off.
pub fn form(v: &Viewer, action: &str, content: Markup) -> Markup {
    html! {
        form method="post" action=(action) autocomplete="off" {
            (hidden(&[("form_token", v.form_token.as_deref().unwrap_or("")), ("back", &v.address)]))
            (content)
        }
    }
}

pub fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}

/// A button that sends its form with this `action`.
pub fn button(action: &str, label: &str) -> Markup {
    html! { button name="action" value=(action) { (label) } }
}

/// The same, for an action that the server asks about first.
pub fn asking_button(action: &str, label: &str) -> Markup {
    html! { button.grave name="action" value=(action) { (label) } }
}

/// The same, after a question that the page already knows.
pub fn grave_button(action: &str, label: &str, question: &str) -> Markup {
    html! { button.grave name="action" value=(action) data-confirm=(question) { (label) } }
}

/// Buttons for `actions::on_app`, about the thing with this name and revision.
pub fn app_buttons(
    v: &Viewer,
    app: &AppDesk,
    [name, revision]: [&str; 2],
    buttons: Markup,
) -> Markup {
    form(
        v,
        &app_url(app, "/act"),
        html! { (hidden(&[("name", name), ("revision", revision)])) div.buttons { (buttons) } },
    )
}

/// The same, about the control that has the key of `like`.
pub fn control_buttons(
    v: &Viewer,
    app: &AppDesk,
    revisions: &Revisions,
    like: Control,
    buttons: Markup,
) -> Markup {
    app_buttons(v, app, [like.key().1, revisions.of(like.key())], buttons)
}

pub fn field(label: &str, control: Markup) -> Markup {
    html! { label.field { span { (label) } (control) } }
}

pub fn text_field(label: &str, name: &str, value: &Option<String>) -> Markup {
    field(
        label,
        html! { input name=(name) value=[value] autocomplete="off" spellcheck="false" autocapitalize="off"; },
    )
}

pub fn choice_field<'a>(
    label: &str,
    name: &str,
    chosen: Option<&str>,
    choices: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Markup {
    let control = html! {
        select name=(name) {
            @for (value, label) in choices { option value=(value) selected[Some(value) == chosen] { (label) } }
        }
    };
    field(label, control)
}

/// A column's heading. One that starts with `#` holds numbers.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

pub fn numeric(heading: &str) -> String {
    format!("#{heading}")
}

/// A sentence, with what it quotes in backticks as code.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let parts = text.split(|c| is_paired && c == '`').enumerate();
    html! { @for (place, part) in parts { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// An object with a line for each key, and anything else as it is.
pub fn json(text: &str) -> Markup {
    html! {
        pre tabindex="0" {
            @match serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
                Ok(fields) if !fields.is_empty() => {
                    @for (key, value) in fields { span.quiet { (key) ": " } (value) "\n" }
                }
                _ => (text),
            }
        }
    }
}

pub fn nothing(text: &str) -> Markup {
    html! { p.nothing { (text) } }
}

/// Links to the first page, unless this is it, and to the next.
pub fn pager(v: &Viewer, first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label=(v.t("Pages")) {
                @if let Some(first) = first { a.button href=(first) { (v.t("First page")) } }
                @if let Some(next) = next { a.button href=(next) rel="next" { (v.t("Next page")) } }
            }
        }
    }
}

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Never rounds to all or none when it is not.
pub fn percent(share: Option<f64>) -> String {
    match share {
        None => "–".into(),
        Some(whole @ (0.0 | 1.0)) => format!("{}%", whole * 100.0),
        Some(share) => format!("{:.1}%", (share * 100.0).clamp(0.1, 99.9)),
    }
}

pub fn length(duration: Option<std::time::Duration>) -> String {
    duration.map_or("–".into(), taskbell_core::duration::roughly)
}

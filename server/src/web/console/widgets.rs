//! The small HTML components and formatters that pages share.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, Render, html};
use serde::Serialize;
use serde_json::value::RawValue;
use taskbell_core::admin::issue::MAX_COUNTED;
use taskbell_core::control::Control;
use taskbell_core::duration::roughly;
use taskbell_core::operation::Revisions;

use super::context::PageContext;
use crate::admin::AppHandle;
use crate::paths::{task_url_under, type_path, with_query};

pub fn app_url(app: &AppHandle, rest: &str) -> String {
    format!("{}/apps/{}{rest}", app.prefix(), app.name)
}

pub fn query_url(app: &AppHandle, path: &str, query: impl Serialize) -> String {
    with_query(&app_url(app, path), query)
}

pub fn task_url(app: &AppHandle, id: &str, rest: &str) -> String {
    task_url_under(app.prefix(), &app.name, id, rest)
}

pub fn task_link(app: &AppHandle, id: &str) -> Markup {
    task_link_in(app, None, id)
}

/// Links to a task that may be in another app than `app`.
pub fn task_link_in(app: &AppHandle, other_app: Option<&str>, id: &str) -> Markup {
    let url = task_url_under(app.prefix(), other_app.unwrap_or(&app.name), id, "");
    html! { a.id href=(url) { (id) } }
}

pub fn type_link(app: &AppHandle, task_type: &str) -> Markup {
    html! { a.plain href=(app_url(app, &format!("/{}", type_path(task_type)))) { (task_type) } }
}

/// The colour of a state. Colour is never the only way in which a state is shown.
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

/// A POST form with its form token. The script submits it and shows any error on the same page, so
/// that nothing typed is lost.
///
/// After Back, a browser would restore old checkboxes and texts into the reloaded page by position,
/// which could select other tasks, or pair old values with a newer revision. `autocomplete="off"`
/// prevents that.
pub fn form(cx: &PageContext, action: &str, content: Markup) -> Markup {
    html! {
        form method="post" action=(action) autocomplete="off" {
            (hidden(&[("form_token", cx.form_token.as_deref().unwrap_or("")), ("back", &cx.address)]))
            (content)
        }
    }
}

pub fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}

/// A button that submits its form with this `action`.
pub fn button(action: &str, label: &str) -> Markup {
    html! { button name="action" value=(action) { (label) } }
}

/// A button for an action that the server asks the user to confirm.
pub fn server_confirm_button(action: &str, label: &str) -> Markup {
    html! { button.grave name="action" value=(action) { (label) } }
}

/// A button for an action that the script asks the user to confirm, with a prompt that is known in
/// advance.
pub fn confirm_button(action: &str, label: &str, prompt: &str) -> Markup {
    html! { button.grave name="action" value=(action) data-confirm=(prompt) { (label) } }
}

/// A form of buttons for `actions::submit`, which act on the target with this name and revision.
pub fn app_buttons(
    cx: &PageContext,
    app: &AppHandle,
    name: &str,
    revision: &str,
    buttons: Markup,
) -> Markup {
    form(
        cx,
        &app_url(app, "/act"),
        html! { (hidden(&[("name", name), ("revision", revision)])) div.buttons { (buttons) } },
    )
}

/// Like [`app_buttons`], for the control that has the same key as `control`.
pub fn control_buttons(
    cx: &PageContext,
    app: &AppHandle,
    revisions: &Revisions,
    control: Control,
    buttons: Markup,
) -> Markup {
    let (_, name) = control.key();
    app_buttons(cx, app, name, revisions.of(control.key()), buttons)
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

/// A field for one end of a range of time.
pub fn time_field(cx: &PageContext, label: &str, name: &str, value: &Option<String>) -> Markup {
    let example = cx.format_time(Timestamp::now(), "%Y-%m-%d 02:00");
    let hint = cx.t("A time, a date, or a duration such as 2h for that long ago");
    field(
        label,
        html! { input name=(name) value=[value] placeholder=(example) title=(hint) autocomplete="off"; },
    )
}

/// A figure that leads to the rows behind it.
pub fn tile(label: &str, value: &str, url: &str, is_bad: bool) -> Markup {
    html! { div { dt { (label) } dd.bad[is_bad] { a.plain href=(url) { (value) } } } }
}

pub fn choice_field<'a>(
    label: &str,
    name: &str,
    selected: Option<&str>,
    choices: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Markup {
    let control = html! {
        select name=(name) {
            @for (value, label) in choices { option value=(value) selected[Some(value) == selected] { (label) } }
        }
    };
    field(label, control)
}

/// A table. A heading that starts with `#` marks a numeric column; see [`numeric`].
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

/// Marks a heading as that of a numeric column.
pub fn numeric(heading: &str) -> String {
    format!("#{heading}")
}

/// Renders a sentence, with the parts in backticks as code.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let parts = text.split(|c| is_paired && c == '`').enumerate();
    html! { @for (index, part) in parts { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// Renders a JSON object with one line for each key, and any other text unchanged.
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

/// The message that replaces an empty list.
pub fn empty_message(text: &str) -> Markup {
    html! { p.nothing { (text) } }
}

/// Formats `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Formats a count that stops at [`MAX_COUNTED`].
pub fn capped_count(number: u64) -> String {
    count(number) + if number >= MAX_COUNTED { "+" } else { "" }
}

/// Formats a fraction as a percentage. Only exactly 0 and 1 are shown as 0% and 100%.
pub fn percent(share: Option<f64>) -> String {
    match share {
        None => "–".into(),
        Some(whole @ (0.0 | 1.0)) => format!("{}%", whole * 100.0),
        Some(share) => format!("{:.1}%", (share * 100.0).clamp(0.1, 99.9)),
    }
}

pub fn format_duration(duration: Option<Duration>) -> String {
    duration.map_or("–".into(), roughly)
}

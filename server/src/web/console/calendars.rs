//! The calendars page, which lists and edits calendars of working days.

use axum::response::Redirect;
use jiff::civil::{Date, Weekday};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_core::operation::{ABSENT, Operation};
use taskbell_core::say;
use taskbell_core::schedule::calendar::{Calendar, format_days, parse_days};

use super::actions::apply_and_redirect;
use super::context::PageContext;
use super::forms::Form;
use super::layout;
use super::widgets::{app_buttons, app_url, confirm_button, empty_message, field, form, hidden};
use crate::access::Role;
use crate::admin::{ApiError, AppHandle, Result};
use crate::web::auth::AsAdmin;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CalendarForm {
    name: String,
    revision: Option<String>,
    weekend: Vec<i8>,
    days_off: String,
    working_days: String,
    back: String,
}

pub async fn save(
    cx: PageContext,
    AsAdmin(app): AsAdmin,
    Form(form): Form<CalendarForm>,
) -> Result<Redirect> {
    let days = |field, text| parse_days(text).map_err(|cause| ApiError::invalid(field, cause));
    let calendar = Calendar::new()
        .weekend_by_number(form.weekend)
        .days_off(days("days_off", &form.days_off)?)
        .working_days(days("working_days", &form.working_days)?);
    let is_new = form.revision.as_deref() == Some(ABSENT);
    let operation = Operation::SetCalendar { name: form.name.into(), calendar: Some(calendar) };
    match apply_and_redirect(&cx, &app, operation, form.revision, &form.back).await {
        Err(ApiError::StaleTarget) if is_new => {
            Err(ApiError::invalid("name", cx.t("another calendar has it")))
        }
        other => other,
    }
}

pub async fn page(cx: PageContext, app: AppHandle) -> Result<Markup> {
    let revisions = app.revisions().await?;
    let calendars = app.calendars().await?;
    let remove = |name: &str| {
        let prompt = say!(
            "Delete the calendar {name}? Tasks that name it will become invalid.",
            name = name
        );
        confirm_button("remove_calendar", cx.t("Delete"), &cx.say(&prompt))
    };
    let content = html! {
        header.title { h1 { (cx.t("Calendars")) } }
        @if calendars.is_empty() {
            section.card { (empty_message(cx.t("No calendars. A task that names one in its options runs only on its working days."))) }
        }
        @for (name, calendar) in calendars {
            @let revision = revisions.of_calendar(name.as_str());
            section.card {
                header { h2 { (name) } @if app.has_role(Role::Admin) { (app_buttons(&cx, &app, name.as_str(), revision, remove(name.as_str()))) } }
                (editor(&cx, &app, Some(Existing { name: name.as_str(), revision }), calendar))
            }
        }
        @if app.has_role(Role::Admin) {
            section.card { header { h2 { (cx.t("New calendar")) } } (editor(&cx, &app, None, Calendar::new())) }
        }
    };
    Ok(layout::app_page(&cx, &app, "/calendars", cx.t("Calendars"), content))
}

#[derive(Clone, Copy)]
struct Existing<'a> {
    name: &'a str,
    revision: &'a str,
}

/// The form that edits a calendar. Without `existing`, it creates one.
fn editor(
    cx: &PageContext,
    app: &AppHandle,
    existing: Option<Existing>,
    calendar: Calendar,
) -> Markup {
    let (weekend, days_off, working_days) = calendar.into_parts();
    let is_read_only = !app.has_role(Role::Admin);
    let days = |label, name: &str, days: Vec<Date>, example: &str| {
        let days = format_days(&days).join(" ");
        field(
            label,
            html! { textarea name=(name) rows="3" readonly[is_read_only] placeholder=[(!is_read_only).then_some(example)] { (days) } },
        )
    };
    let fields = html! {
        div.padded.stack {
            @if let Some(Existing { name, revision }) = existing { (hidden(&[("name", name), ("revision", revision)])) } @else {
                (hidden(&[("revision", ABSENT)]))
                (field(cx.t("Name"), html! { input name="name" required autocomplete="off"; }))
            }
            fieldset disabled[is_read_only] {
                legend { (cx.t("Off every week")) }
                @for day in Weekday::Monday.cycle_forward().take(7) {
                    @let number = day.to_monday_one_offset();
                    label.check { input type="checkbox" name="weekend" value=(number) checked[weekend.contains(&number)]; (cx.weekday(day)) }
                }
            }
            div.pair {
                (days(cx.t("Holidays"), "days_off", days_off, "2030-01-01 2030-10-01..2030-10-07"))
                (days(cx.t("Weekend days that are worked"), "working_days", working_days, "2030-09-29"))
            }
            @if !is_read_only { div.buttons { button.primary[existing.is_none()] { (cx.t("Save")) } } }
        }
    };
    form(cx, &app_url(app, "/calendars"), fields)
}

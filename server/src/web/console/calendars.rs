//! Calendars of working days.

use axum::response::Redirect;
use jiff::civil::{Date, Weekday};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_core::control::operation::{ABSENT, Operation};
use taskbell_core::say;
use taskbell_core::schedule::calendar::{Calendar, parse_days};

use super::actions::carry_out;
use super::guard::Form;
use super::layout;
use super::viewer::Viewer;
use super::widgets::{app_buttons, app_url, field, form, grave_button, hidden, nothing};
use crate::admin::roles::Role;
use crate::admin::{ApiError, AppDesk, Result};
use crate::web::http::extract::AsAdmin;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    name: String,
    revision: Option<String>,
    weekend: Vec<i8>,
    days_off: String,
    working_days: String,
    back: String,
}

pub async fn save(
    v: Viewer,
    AsAdmin(app): AsAdmin,
    Form(wanted): Form<Wanted>,
) -> Result<Redirect> {
    let days = |field, text| parse_days(text).map_err(|cause| ApiError::invalid(field, cause));
    let calendar = (Calendar::new().weekend_by_number(wanted.weekend))
        .days_off(days("days_off", &wanted.days_off)?)
        .working_days(days("working_days", &wanted.working_days)?);
    let is_new = wanted.revision.as_deref() == Some(ABSENT);
    let operation = Operation::SetCalendar { name: wanted.name.into(), calendar: Some(calendar) };
    match carry_out(&v, &app, operation, wanted.revision, &wanted.back).await {
        Err(ApiError::ChangedMeanwhile) if is_new => {
            Err(ApiError::invalid("name", v.t("another calendar has it")))
        }
        other => other,
    }
}

pub async fn page(v: Viewer, app: AppDesk) -> Result<Markup> {
    let (revisions, calendars) = (app.revisions().await?, app.calendars().await?);
    let remove = |name: &str| {
        let question = say!(
            "Delete the calendar {name}? Tasks that name it will become invalid.",
            name = name
        );
        grave_button("remove_calendar", v.t("Delete"), &v.say(&question))
    };
    let content = html! {
        header.title { h1 { (v.t("Calendars")) } }
        @if calendars.is_empty() {
            section.card { (nothing(v.t("No calendars. A task that names one in its options runs only on its working days."))) }
        }
        @for (name, calendar) in calendars {
            @let seen = [name.as_str(), revisions.of_calendar(name.as_str())];
            section.card {
                header { h2 { (name) } @if app.may(Role::Admin) { (app_buttons(&v, &app, seen, remove(name.as_str()))) } }
                (editor(&v, &app, Some(seen), calendar))
            }
        }
        @if app.may(Role::Admin) {
            section.card { header { h2 { (v.t("New calendar")) } } (editor(&v, &app, None, Calendar::new())) }
        }
    };
    Ok(layout::app_page(&v, &app, "/calendars", v.t("Calendars"), content))
}

fn editor(v: &Viewer, app: &AppDesk, seen: Option<[&str; 2]>, calendar: Calendar) -> Markup {
    let (weekend, days_off, working_days) = calendar.into_parts();
    let is_fixed = !app.may(Role::Admin);
    let days = |label, name: &str, days: Vec<Date>, example: &str| {
        let days = days.iter().map(Date::to_string).collect::<Vec<_>>().join(" ");
        field(
            label,
            html! { textarea name=(name) rows="3" readonly[is_fixed] placeholder=[(!is_fixed).then_some(example)] { (days) } },
        )
    };
    let fields = html! {
        div.padded.stack {
            @if let Some([name, revision]) = seen { (hidden(&[("name", name), ("revision", revision)])) } @else {
                (hidden(&[("revision", ABSENT)]))
                (field(v.t("Name"), html! { input name="name" required autocomplete="off"; }))
            }
            fieldset disabled[is_fixed] {
                legend { (v.t("Off every week")) }
                @for day in Weekday::Monday.cycle_forward().take(7) {
                    @let number = day.to_monday_one_offset();
                    label.check { input type="checkbox" name="weekend" value=(number) checked[weekend.contains(&number)]; (v.weekday(day)) }
                }
            }
            div.pair {
                (days(v.t("Holidays"), "days_off", days_off, "2030-01-01 2030-10-01..2030-10-07"))
                (days(v.t("Weekend days that are worked"), "working_days", working_days, "2030-09-29"))
            }
            @if !is_fixed { div.buttons { button.primary[seen.is_none()] { (v.t("Save")) } } }
        }
    };
    form(v, &app_url(app, "/calendars"), fields)
}

//! A type's limits: a summary of them, and the form that sets all four.

use maud::{Markup, html};
use taskbell_core::control::Control;
use taskbell_core::control::limit::Limit;
use taskbell_core::operation::Revisions;

use super::context::PageContext;
use super::widgets::{button, control_buttons, field};
use crate::access::Role;
use crate::admin::{AppHandle, TypeSummary};
use crate::web::api::dto::LimitsView;

fn labelled<'a>(
    cx: &'a PageContext,
    limit: &Limit,
) -> impl Iterator<Item = (&'a str, Option<String>)> + use<'a> {
    let labels = [
        cx.t("Runs at once"),
        cx.t("Start rate"),
        cx.t("Runs at once per group"),
        cx.t("Start rate per group"),
    ];
    labels.into_iter().zip(LimitsView::from(*limit).texts())
}

/// A line for each limit other than `runs`.
pub fn beyond_runs(cx: &PageContext, limit: &Limit) -> Markup {
    html! {
        @for (label, value) in labelled(cx, limit).skip(1) {
            @if let Some(value) = value { div { span.quiet { (label) " " } (value) } }
        }
    }
}

/// A blank field removes its limit.
pub fn form(
    cx: &PageContext,
    app: &AppHandle,
    summary: &TypeSummary,
    revisions: &Revisions,
) -> Markup {
    let control = Control::Limit { task_type: summary.name.clone(), limit: summary.limit };
    let names = ["number", "rate", "runs_per_group", "rate_per_group"];
    let fields = html! {
        div.filters {
            @for ((label, value), name) in labelled(cx, &summary.limit).zip(names) {
                (field(label, html! {
                    @if name.starts_with("rate") {
                        input name=(name) value=[value] placeholder=(cx.t("None, or such as 50/s")) autocomplete="off";
                    } @else {
                        input type="number" name=(name) min="1" value=[value] placeholder=(cx.t("None"));
                    }
                }))
            }
            (button("limits", cx.t("Save")))
        }
    };
    html! {
        @if app.has_role(Role::Admin) {
            details #limits .fold { summary { (cx.t("Rates and limits per group")) } (control_buttons(cx, app, revisions, control, fields)) }
        }
    }
}

//! The audit page: who changed what, and when.

use axum::response::IntoResponse;
use maud::{Markup, html};
use serde_json::{Map, Value};
use taskbell_backends::store::admin::AuditEntry;
use taskbell_core::admin::audit::AuditAction;
use taskbell_core::word::Word;

use super::context::PageContext;
use super::lists::{or_bad_filter, pager};
use super::widgets::{
    choice_field, empty_message, query_url, table, task_link, text_field, time_field,
};
use super::{bulk, layout};
use crate::admin::{AppHandle, AuditQuery, Result, non_blank};
use crate::web::http::extract::Query;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<AuditQuery>,
) -> Result<impl IntoResponse> {
    let found =
        app.audit_log(&AuditQuery { time_zone: Some(cx.zone_name.clone()), ..query.clone() }).await;
    let (status, list) = or_bad_filter(&cx, found, |page| {
        html! {
            section.card {
                @if page.items.is_empty() { (empty_message(cx.t("No changes are recorded."))) }
                @else { (list(&cx, &app, &page.items)) }
            }
            (pager(&cx, &page, |cursor| query_url(&app, "/audit", AuditQuery { cursor, ..query.clone() })))
        }
    })?;
    let actions =
        AuditAction::ALL.iter().map(|action| (action.as_str(), cx.action(action.as_str())));
    let actions = [("", cx.t("Any"))].into_iter().chain(actions);
    let content = html! {
        header.title { h1 { (cx.t("Audit")) } }
        form.filters role="search" {
            (text_field(cx.t("Task id"), "task", &query.task))
            (text_field(cx.t("Who"), "actor", &query.actor))
            (choice_field(cx.t("Action"), "action", non_blank(&query.action), actions))
            (time_field(&cx, cx.t("From"), "since", &query.since))
            (time_field(&cx, cx.t("Until"), "until", &query.until))
            button { (cx.t("Search")) }
        }
        (list)
    };
    Ok((status, layout::app_page(&cx, &app, "/audit", cx.t("Audit"), content)))
}

fn list(cx: &PageContext, app: &AppHandle, entries: &[AuditEntry]) -> Markup {
    let rows = html! {
        @for entry in entries {
            @let bulk_id = serde_json::from_str::<Value>(&entry.detail).ok().and_then(|detail| detail["bulk"].as_u64());
            tr {
                td { (cx.time(entry.at)) }
                td.name { (entry.actor) }
                td.tight data-action=(entry.action) { (cx.action(&entry.action)) }
                td.name {
                    @if let Some(id) = &entry.task { (task_link(app, id)) }
                    @if let Some(id) = bulk_id { a href=(bulk::url(app, id)) { (bulk::title(cx, id)) } }
                }
                td.details { (detail(&entry.detail)) }
            }
        }
    };
    table(&[cx.t("Time"), cx.t("Who"), cx.t("Action"), cx.t("Task"), cx.t("Details")], rows)
}

/// Renders one line for each value. A long detail is stored truncated, so it is no longer JSON and
/// is shown as text.
fn detail(text: &str) -> Markup {
    let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(text) else {
        return html! { pre tabindex="0" { (text) } };
    };
    let edits = fields.remove("changes").unwrap_or_default();
    for nested in ["rollout", "calendar", "definition", "filter"] {
        match fields.remove(nested) {
            Some(Value::Object(inner)) => fields.extend(inner),
            Some(_) => {
                fields.insert("removed".into(), true.into());
            }
            None => {}
        }
    }
    let is_hidden = |name: &str, value: &Value| {
        ["task", "bulk", "counted_to"].contains(&name) || value.is_null() || value["attempts"] == 0
    };
    html! {
        @for (name, value) in fields.iter().filter(|(name, value)| !is_hidden(name, value)) {
            div { span.quiet { (name) " " } code { (value) } }
        }
        @if let Some(edits) = edits.as_object() {
            @for (name, edit) in edits {
                div { span.quiet { (name) " " } code { (edit["from"]) } " → " code { (edit["to"]) } }
            }
        }
    }
}

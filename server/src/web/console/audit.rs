//! The audit page: who changed what, and when.

use maud::{Markup, html};
use serde_json::{Map, Value};

use super::context::PageContext;
use super::layout;
use super::widgets::{empty_message, pager, query_url, table, task_link, text_field};
use crate::admin::{AppHandle, AuditQuery, Result};
use crate::web::http::extract::Query;

pub async fn page(
    cx: PageContext,
    app: AppHandle,
    Query(query): Query<AuditQuery>,
) -> Result<Markup> {
    let page = app.audit_log(&query).await?;
    let page_url = |cursor| query_url(&app, "/audit", AuditQuery { cursor, ..query.clone() });
    let rows = html! {
        @for entry in &page.items {
            tr {
                td { (cx.time(entry.at)) }
                td.name { (entry.actor) }
                td { code { (entry.action) } }
                td.name { @if let Some(id) = &entry.task { (task_link(&app.name, id)) } }
                td.details { (detail(&entry.detail)) }
            }
        }
    };
    let content = html! {
        header.title { h1 { (cx.t("Audit")) } }
        form.filters role="search" { (text_field(cx.t("Task id"), "task", &query.task)) button { (cx.t("Search")) } }
        section.card {
            @if page.items.is_empty() { (empty_message(cx.t("No changes are recorded."))) }
            @else { (table(&[cx.t("Time"), cx.t("Who"), cx.t("Action"), cx.t("Task"), cx.t("Details")], rows)) }
        }
        (pager(&cx, query.cursor.as_ref().map(|_| page_url(None)), page.next.map(|next| page_url(Some(next.to_string())))))
    };
    Ok(layout::app_page(&cx, &app, "/audit", cx.t("Audit"), content))
}

/// Renders one line for each value. A long detail is stored truncated, so it is no longer JSON and
/// is shown as text.
fn detail(text: &str) -> Markup {
    let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(text) else {
        return html! { pre tabindex="0" { (text) } };
    };
    let edits = fields.remove("changes").unwrap_or_default();
    for nested in ["rollout", "calendar", "definition"] {
        match fields.remove(nested) {
            Some(Value::Object(inner)) => fields.extend(inner),
            Some(_) => {
                fields.insert("removed".into(), true.into());
            }
            None => {}
        }
    }
    let is_hidden = |name: &str, value: &Value| {
        ["task", "counted_to"].contains(&name) || value.is_null() || value["attempts"] == 0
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

//! Who changed what.

use maud::{Markup, html};
use serde_json::{Map, Value};

use super::layout;
use super::viewer::Viewer;
use super::widgets::{nothing, pager, query_url, table, task_link, text_field};
use crate::admin::{AppDesk, AuditQuery, Result};
use crate::web::http::extract::Query;

pub async fn page(v: Viewer, app: AppDesk, Query(query): Query<AuditQuery>) -> Result<Markup> {
    let page = app.audit_trail(&query).await?;
    let from = |cursor| query_url(&app, "/audit", AuditQuery { cursor, ..query.clone() });
    let rows = html! {
        @for entry in &page.items {
            tr {
                td { (v.time(entry.at)) }
                td.name { (entry.actor) }
                td { code { (entry.action) } }
                td.name { @if let Some(id) = &entry.task { (task_link(&app.name, id)) } }
                td.details { (detail(&entry.detail)) }
            }
        }
    };
    let content = html! {
        header.title { h1 { (v.t("Audit")) } }
        form.filters role="search" { (text_field(v.t("Task id"), "task", &query.task)) button { (v.t("Search")) } }
        section.card {
            @if page.items.is_empty() { (nothing(v.t("No changes are recorded."))) }
            @else { (table(&[v.t("Time"), v.t("Who"), v.t("Action"), v.t("Task"), v.t("Details")], rows)) }
        }
        (pager(&v, query.cursor.as_ref().map(|_| from(None)), page.next.map(|next| from(Some(next.to_string())))))
    };
    Ok(layout::app_page(&v, &app, "/audit", v.t("Audit"), content))
}

/// A line for each value. A long detail was cut short, and is no longer JSON.
fn detail(text: &str) -> Markup {
    let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(text) else {
        return html! { pre tabindex="0" { (text) } };
    };
    let edits = fields.remove("changes").unwrap_or_default();
    for nested in ["rollout", "calendar", "definition"] {
        match fields.remove(nested) {
            Some(Value::Object(inner)) => fields.extend(inner),
            Some(_) => drop(fields.insert("removed".into(), true.into())),
            None => {}
        }
    }
    let says_nothing = |name: &str, value: &Value| {
        ["task", "counted_to"].contains(&name) || value.is_null() || value["attempts"] == 0
    };
    html! {
        @for (name, value) in fields.iter().filter(|(name, value)| !says_nothing(name, value)) {
            div { span.quiet { (name) " " } code { (value) } }
        }
        @for (name, edit) in edits.as_object().into_iter().flatten() {
            div { span.quiet { (name) " " } code { (edit["from"]) } " → " code { (edit["to"]) } }
        }
    }
}

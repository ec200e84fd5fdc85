//! The workers page: workers by host and by type, with drains, holds and limits.

use std::collections::BTreeMap;

use maud::{Markup, html};
use taskbell_core::control::Control;
use taskbell_core::name::Name;
use taskbell_core::operation::{ABSENT, Revisions};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::say;
use taskbell_core::worker::WorkerState;

use super::context::PageContext;
use super::widgets::{
    Tone, badge, button, confirm_button, control_buttons, empty_message, numeric, table, type_link,
};
use super::{layout, limits};
use crate::access::Role;
use crate::admin::{AppHandle, Result, Span, TypeSummary};
use crate::web::api::dto::WorkerView;

pub async fn page(cx: PageContext, app: AppHandle) -> Result<Markup> {
    let revisions = app.revisions().await?;
    let snapshot = app.snapshot().await?;
    let types = app.types(Span::Hour).await?;
    let mut workers: Vec<_> = snapshot
        .workers
        .iter()
        .map(|worker| WorkerView::of(worker, &snapshot.controls, &revisions))
        .collect();
    workers.sort_by_key(|worker| worker.state == WorkerState::Gone);
    let is_held = snapshot.controls.holds_app();
    let hold = if is_held {
        button("release", cx.t("Release the app"))
    } else {
        let prompt = say!("Start no task of {app} until it is released?", app = app.name);
        confirm_button("hold", cx.t("Hold the app"), &cx.say(&prompt))
    };
    let content = html! {
        header #heading .title data-live="3" {
            h1 { (cx.t("Workers")) }
            @if app.has_role(Role::Operator) { (control_buttons(&cx, &app, &revisions, Control::Hold { task_type: None }, hold)) }
        }
        div #workers .stack data-live="3" {
            @if is_held { p.banner.warn { (cx.t("The whole app is on hold.")) } }
            (by_host(&cx, &app, &snapshot, &revisions, &workers))
        }
        section #by-type .card data-live="3" {
            header { h2 { (cx.t("By type")) } }
            @if types.is_empty() { (empty_message(cx.t("No worker serves a type, and no run is queued."))) }
            @else { (type_table(&cx, &app, &types, &revisions)) }
        }
    };
    Ok(layout::app_page(&cx, &app, "/workers", cx.t("Workers"), content))
}

fn by_host(
    cx: &PageContext,
    app: &AppHandle,
    snapshot: &Snapshot,
    revisions: &Revisions,
    workers: &[WorkerView],
) -> Markup {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for worker in workers {
        hosts.entry(Name::fold(&worker.host)).or_default().push(worker);
    }
    // List a drained host even if it has no workers, so that the drain can be undone.
    for control in &snapshot.controls.0 {
        if let Control::DrainHost { host } = control {
            hosts.entry(host.clone()).or_default();
        }
    }
    let has = |control: &Control| snapshot.controls.0.contains(control);
    let action = |drain, button| html! { td.end { @if app.has_role(Role::Operator) { (control_buttons(cx, app, revisions, drain, button)) } } };
    let rows = html! {
        @for (host, workers) in &hosts {
            @let drain = Control::DrainHost { host: host.clone() };
            @let is_drained = has(&drain);
            tr.group {
                th colspan="4" scope="rowgroup" { (host) " " @if is_drained { (badge(Tone::Warn, cx.t("Drained"))) } }
                (action(drain, if is_drained { button("enable_host", cx.t("Enable host")) } else { button("drain_host", cx.t("Drain host")) }))
            }
            @for worker in workers {
                tr {
                    td.name {
                        span.id { (worker.id) }
                        @if let Some(version) = &worker.canary { small { (cx.t("Canary version")) " " (version) } }
                    }
                    td { (state(cx, worker)) }
                    td.details { (worker.types.join(", ")) }
                    td { (slot_usage(worker.running, worker.slots)) }
                    @let drain = Control::DrainWorker { id: worker.id.clone() };
                    @if is_drained {
                        td.end { small { (cx.t("Its host is drained")) } }
                    } @else if has(&drain) {
                        (action(drain, button("enable_worker", cx.t("Enable"))))
                    } @else if worker.state == WorkerState::Active {
                        (action(drain, button("drain_worker", cx.t("Drain"))))
                    } @else { td {} }
                }
            }
        }
    };
    html! {
        section.card {
            header { h2 { (cx.t("By host")) } }
            @if hosts.is_empty() { (empty_message(cx.t("No worker has joined this app in the last hour."))) }
            @else { (table(&[cx.t("Worker"), cx.t("State"), cx.t("Types"), cx.t("Busy slots"), ""], rows)) }
        }
    }
}

fn state(cx: &PageContext, worker: &WorkerView) -> Markup {
    match worker.state {
        WorkerState::Active => badge(Tone::Good, cx.t("Active")),
        WorkerState::Drained => badge(Tone::Warn, cx.t("Drained")),
        WorkerState::Stopping => badge(Tone::Warn, cx.t("Stopping")),
        _ => {
            html! { (badge(Tone::Quiet, cx.t("Gone"))) small { (cx.time(worker.alive_until)) } }
        }
    }
}

pub fn slot_usage(running: usize, slots: usize) -> Markup {
    html! { span.progress { progress value=(running) max=(slots.max(1)) {} (running) " / " (slots) } }
}

pub fn type_state(cx: &PageContext, summary: &TypeSummary) -> Markup {
    match summary {
        TypeSummary { is_held: true, .. } => badge(Tone::Warn, cx.t("On hold")),
        TypeSummary { lacks_worker: true, .. } => badge(Tone::Bad, cx.t("No worker")),
        _ => badge(Tone::Good, cx.t("Served")),
    }
}

pub fn type_table(
    cx: &PageContext,
    app: &AppHandle,
    types: &[TypeSummary],
    revisions: &Revisions,
) -> Markup {
    let rows = html! {
        @for summary @ TypeSummary { name, workers, limit, .. } in types {
            @let hold = Control::Hold { task_type: Some(name.clone()) };
            @let is_held = revisions.of(hold.key()) != ABSENT;
            @let canaries = workers.iter().filter(|worker| worker.registration.canary.is_some()).count();
            tr {
                td.name { (type_link(app, name.as_str())) }
                td { (type_state(cx, summary)) }
                td.number data-label=(cx.t("Stable")) { (workers.len() - canaries) }
                td.number data-label=(cx.t("Canary")) { (canaries) }
                td.number data-label=(cx.t("Free slots")) { (workers.iter().map(|worker| worker.registration.slots.saturating_sub(worker.running())).sum::<usize>()) }
                td.number data-label=(cx.t("Queued")) { (summary.queued) }
                td data-label=(cx.t("Limit")) {
                    @if app.has_role(Role::Admin) {
                        (control_buttons(cx, app, revisions, Control::Limit { task_type: name.clone(), limit: Default::default() }, html! {
                            input.short type="number" name="number" min="1" value=[limit.runs] placeholder=(cx.t("None")) aria-label=(cx.t("Limit"));
                            (button("limit", cx.t("Set")))
                        }))
                    } @else { (limit.runs.map_or(cx.t("None").to_owned(), |runs| runs.to_string())) }
                    (limits::beyond_runs(cx, limit))
                }
                td.end {
                    @if app.has_role(Role::Operator) {
                        (control_buttons(cx, app, revisions, hold, if is_held { button("release", cx.t("Release")) } else { button("hold", cx.t("Hold")) }))
                    }
                }
            }
        }
    };
    let headings = [
        cx.t("Type"),
        cx.t("State"),
        &numeric(cx.t("Stable")),
        &numeric(cx.t("Canary")),
        &numeric(cx.t("Free slots")),
        &numeric(cx.t("Queued")),
        cx.t("Limit"),
        "",
    ];
    table(&headings, rows)
}

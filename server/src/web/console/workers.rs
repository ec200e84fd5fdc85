//! Workers by host and by type, with drains, holds and limits.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use taskbell_backends::store::Queue;
use taskbell_core::control::Control;
use taskbell_core::control::operation::Revisions;
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::say;
use taskbell_core::worker::WorkerState;

use super::layout;
use super::viewer::Viewer;
use super::widgets::{
    Tone, badge, button, control_buttons, grave_button, nothing, numeric, table, type_link,
};
use crate::admin::roles::Role;
use crate::admin::{AppDesk, Result};
use crate::web::api::dto::WorkerView;

pub async fn page(v: Viewer, app: AppDesk) -> Result<Markup> {
    let revisions = app.revisions().await?;
    let (snapshot, queues) = (app.snapshot().await?, app.queues().await?);
    let mut workers: Vec<_> = snapshot
        .workers
        .iter()
        .map(|it| WorkerView::of(it, &snapshot.controls, &revisions))
        .collect();
    workers.sort_by_key(|worker| worker.state == WorkerState::Gone);
    let is_held = snapshot.controls.holds_app();
    let hold = match is_held {
        true => button("release", v.t("Release the app")),
        false => grave_button(
            "hold",
            v.t("Hold the app"),
            &v.say(&say!("Start no task of {app} until it is released?", app = app.name)),
        ),
    };
    let content = html! {
        header #heading .title data-live="3" {
            h1 { (v.t("Workers")) }
            @if app.may(Role::Operator) { (control_buttons(&v, &app, &revisions, Control::Hold { task_type: None }, hold)) }
        }
        div #workers .stack data-live="3" {
            @if is_held { p.banner.warn { (v.t("The whole app is on hold.")) } }
            (by_host(&v, &app, &snapshot, &revisions, &workers))
            (by_type(&v, &app, &snapshot, &revisions, &workers, &queues))
        }
    };
    Ok(layout::app_page(&v, &app, "/workers", v.t("Workers"), content))
}

fn by_host(
    v: &Viewer,
    app: &AppDesk,
    snapshot: &Snapshot,
    revisions: &Revisions,
    workers: &[WorkerView],
) -> Markup {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    workers.iter().for_each(|it| hosts.entry(Name::normalize(&it.host)).or_default().push(it));
    // A drain outlives its host's workers, and must stay where it can be undone.
    for control in &snapshot.controls.0 {
        if let Control::DrainHost { host } = control {
            hosts.entry(host.clone()).or_default();
        }
    }
    let has = |control: &Control| snapshot.controls.0.contains(control);
    let action = |drain, button| html! { td.end { @if app.may(Role::Operator) { (control_buttons(v, app, revisions, drain, button)) } } };
    let rows = html! {
        @for (host, workers) in &hosts {
            @let drain = Control::DrainHost { host: host.clone() };
            @let is_drained = has(&drain);
            tr.group {
                th colspan="4" scope="rowgroup" { (host) " " @if is_drained { (badge(Tone::Warn, v.t("Drained"))) } }
                (action(drain, if is_drained { button("enable_host", v.t("Enable host")) } else { button("drain_host", v.t("Drain host")) }))
            }
            @for worker in workers {
                tr {
                    td.name {
                        span.id { (worker.id) }
                        @if let Some(version) = &worker.canary { small { (v.t("Canary version")) " " (version) } }
                    }
                    td { (state(v, worker)) }
                    td.details { (worker.types.join(", ")) }
                    td { (load(worker.running, worker.slots)) }
                    @let drain = Control::DrainWorker { id: worker.id.clone() };
                    @if has(&drain) {
                        (action(drain, button("enable_worker", v.t("Enable"))))
                    } @else if worker.state == WorkerState::Active {
                        (action(drain, button("drain_worker", v.t("Drain"))))
                    } @else { td {} }
                }
            }
        }
    };
    html! {
        section.card {
            header { h2 { (v.t("By host")) } }
            @if hosts.is_empty() { (nothing(v.t("No worker has joined this app in the last hour."))) }
            @else { (table(&[v.t("Worker"), v.t("State"), v.t("Types"), v.t("Busy slots"), ""], rows)) }
        }
    }
}

fn state(v: &Viewer, worker: &WorkerView) -> Markup {
    match worker.state {
        WorkerState::Active => badge(Tone::Good, v.t("Active")),
        WorkerState::Drained => badge(Tone::Warn, v.t("Drained")),
        WorkerState::Stopping => badge(Tone::Warn, v.t("Stopping")),
        _ => {
            html! { (badge(Tone::Quiet, v.t("Gone"))) small { (v.time(worker.alive_until)) } }
        }
    }
}

fn load(running: usize, slots: usize) -> Markup {
    html! { span.progress { progress value=(running) max=(slots.max(1)) {} (running) " / " (slots) } }
}

fn by_type(
    v: &Viewer,
    app: &AppDesk,
    snapshot: &Snapshot,
    revisions: &Revisions,
    workers: &[WorkerView],
    queues: &[Queue],
) -> Markup {
    let controlled = snapshot.controls.0.iter().filter_map(|control| match control {
        Control::Hold { task_type } => task_type.as_ref(),
        Control::Limit { task_type, .. } => Some(task_type),
        _ => None,
    });
    let served = snapshot.workers.iter().flat_map(|it| &it.registration.types);
    let queued = queues.iter().map(|queue| &queue.route.task_type);
    let types: BTreeSet<_> = served.chain(queued).chain(controlled).collect();
    let rows = html! {
        @for name in &types {
            @let serves = |it: &&WorkerView| it.state == WorkerState::Active && it.types.iter().any(|it| it == name.as_str());
            @let serving = || workers.iter().filter(serves);
            @let hold = Control::Hold { task_type: Some(Name::clone(name)) };
            @let is_held = snapshot.controls.0.contains(&hold);
            @let is_unserved = |it: &Queue| it.route.task_type == **name && !snapshot.is_served(&it.route);
            @let limit = snapshot.controls.limit(name);
            tr {
                td.name { (type_link(app, name.as_str())) }
                td {
                    @if snapshot.controls.holds(name) { (badge(Tone::Warn, v.t("On hold"))) }
                    @else if serving().next().is_none() || queues.iter().any(is_unserved) { (badge(Tone::Bad, v.t("No worker"))) }
                    @else { (badge(Tone::Good, v.t("Served"))) }
                }
                td.number data-label=(v.t("Stable")) { (serving().filter(|it| it.canary.is_none()).count()) }
                td.number data-label=(v.t("Canary")) { (serving().filter(|it| it.canary.is_some()).count()) }
                td.number data-label=(v.t("Free slots")) { (serving().map(|it| it.slots.saturating_sub(it.running)).sum::<usize>()) }
                td.number data-label=(v.t("Queued")) { (queues.iter().filter(|it| it.route.task_type == **name).map(|it| it.runs).sum::<usize>()) }
                td data-label=(v.t("Limit")) {
                    @if app.may(Role::Admin) {
                        (control_buttons(v, app, revisions, Control::Limit { task_type: Name::clone(name), runs: 0 }, html! {
                            input.short type="number" name="number" min="1" value=[limit] placeholder=(v.t("None")) aria-label=(v.t("Limit"));
                            (button("limit", v.t("Set")))
                        }))
                    } @else { (limit.map_or(v.t("None").to_owned(), |it| it.to_string())) }
                }
                td.end {
                    @if app.may(Role::Operator) {
                        (control_buttons(v, app, revisions, hold, if is_held { button("release", v.t("Release")) } else { button("hold", v.t("Hold")) }))
                    }
                }
            }
        }
    };
    let headings = [
        v.t("Type"),
        v.t("State"),
        &numeric(v.t("Stable")),
        &numeric(v.t("Canary")),
        &numeric(v.t("Free slots")),
        &numeric(v.t("Queued")),
        v.t("Limit"),
        "",
    ];
    html! { @if !types.is_empty() { section.card { header { h2 { (v.t("By type")) } } (table(&headings, rows)) } } }
}

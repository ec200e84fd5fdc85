//! A task's page: its state, why it is not running, its rounds and its definition.

use maud::{Markup, html};
use taskbell_backends::store::admin::TaskDetail;
use taskbell_core::admin::why::{Reason, Situation, Why};
use taskbell_core::run::{Origin, RunState};
use taskbell_core::task::State;
use taskbell_core::task::definition::Definition;
use taskbell_core::{rules, say};

use super::context::PageContext;
use super::links::log_url;
use super::task_actions::{revision_of, seen_field, task_form, task_form_with};
use super::widgets::{
    Tone, app_buttons, app_url, button, confirm_button, field, json, prose, query_url,
    server_confirm_button, task_link, task_link_in, task_url, type_link,
};
use super::{editor, layout, rounds, steps, tasks};
use crate::access::Role;
use crate::admin::{AppHandle, Result, StepsQuery};
use crate::web::api::dto::TaskSummary;
use crate::web::http::extract::TaskId;

/// The limit for the card of open runs. The card of rounds below it shows the rest.
const MAX_RUNS_SHOWN: usize = 12;
const FIRE_TIMES_SHOWN: usize = 5;

pub async fn page(cx: PageContext, app: AppHandle, TaskId(id): TaskId) -> Result<Markup> {
    let detail = app.detail(&id).await?;
    let steps = app.steps(&id, &StepsQuery::default()).await?;
    let calendars = app.calendars().await?;
    let Situation { task: row, snapshot, .. } = &detail.situation;
    let task = TaskSummary::of(row, snapshot);
    let upcoming =
        task.next_time.and(rules::upcoming(row, &calendars, snapshot.at, FIRE_TIMES_SHOWN).ok());
    let upcoming = upcoming.unwrap_or_default();
    let content = html! {
        div #heading .stack data-live="2" {
            header.title {
                div {
                    h1 { span.id { (task.id) } " " (cx.state_badge(task.state)) }
                    @if let Some(description) = &task.description { p.quiet { (description) } }
                }
                @if app.has_role(Role::Operator) { (buttons(&cx, &app, &task, &detail.situation)) }
            }
            (why(&cx, &app, &detail.situation))
        }
        div.columns {
            div #rounds .stack data-live="2" {
                (open_runs(&cx, &app, &detail))
                (steps::cards(&cx, &app, &task.id, &steps))
                (rounds::card(&cx, &app, &detail))
            }
            aside.stack {
                section #facts .card data-live="2" {
                    header { h2 { (cx.t("Definition")) } a href=(query_url(&app, "/audit", [("task", &task.id)])) { (cx.t("Changes")) } }
                    dl.facts {
                        (definition_list(&cx, &app, &task, &Definition::of(row, snapshot.at.column_zone)))
                        @if !upcoming.is_empty() {
                            dt { (cx.t("Next time")) }
                            dd { @for time in upcoming { div { (cx.time(time)) } } }
                        }
                    }
                }
                @if !task.after.is_empty() || !detail.children.is_empty() { (relatives(&cx, &app, &task, &detail.children)) }
                @if app.has_role(Role::Operator) { (more_actions(&cx, &app, &detail.situation)) }
            }
        }
    };
    Ok(layout::app_page(&cx, &app, "/tasks", &task.id, content))
}

fn buttons(cx: &PageContext, app: &AppHandle, task: &TaskSummary, situation: &Situation) -> Markup {
    let Situation { task: row, runs, requests, .. } = situation;
    let is_busy = row.progress.open.is_some() || !requests.is_empty();
    let mut origins =
        runs.iter().map(|run| run.origin).chain(requests.iter().map(|request| request.origin));
    let adds_a_round = row.is_recurring()
        && !origins.any(|origin| origin == Origin::Manual)
        && !runs.iter().any(|run| run.state == RunState::Delayed);
    let buttons = html! {
        div.buttons {
            @if task.state != State::Paused && runs.iter().any(|run| run.state == RunState::Delayed && run.attempt > 0) {
                (button("retry", cx.t("Retry now")))
            }
            @if is_busy && adds_a_round {
                (confirm_button("run", cx.t("Run now"), cx.t("Add one more round, to run after those that are open or waiting?")))
            } @else if task.state != State::Invalid {
                (button("run", cx.t("Run now")))
            }
            @match task.state {
                State::Waiting | State::Running => (button("pause", cx.t("Pause"))),
                State::Paused | State::Invalid => (button("resume", cx.t("Resume"))),
                State::Done | State::Failed => {}
            }
            a.button href=(task_url(app, &task.id, "/edit")) { (cx.t("Edit")) }
            @if is_busy {
                (server_confirm_button("cancel", cx.t("Cancel round")))
            }
            @if app.has_role(Role::Admin) {
                (server_confirm_button("delete", cx.t("Delete")))
            }
        }
    };
    task_form_with(
        cx,
        app,
        &task.id,
        seen_field(&task.id, &task.revision, Some(task.round)),
        buttons,
    )
}

fn why(cx: &PageContext, app: &AppHandle, situation: &Situation) -> Markup {
    let why = situation.why();
    let Why { reason, ref blocker, needs_someone, last_round_failed, .. } = why;
    let tone = match reason {
        _ if last_round_failed => Tone::Bad,
        Reason::Done | Reason::Scheduled => Tone::Good,
        Reason::Running | Reason::Starting | Reason::Delay | Reason::Signal => Tone::Busy,
        Reason::Paused | Reason::Held => Tone::Warn,
        _ if needs_someone => Tone::Bad,
        _ => Tone::Warn,
    };
    let is_about_workers =
        matches!(reason, Reason::NoWorker | Reason::SlotsBusy | Reason::Held | Reason::Limited);
    html! {
        p #why .banner.large.(tone) data-reason=(reason.as_str()) {
            (prose(&cx.say(&why.sentence))) " "
            @if let Some(blocker) = blocker { "→ " (task_link_in(app, blocker.app.as_deref(), &blocker.task_id)) br; }
            @for sentence in &why.remarks { (prose(&cx.say(sentence))) " " }
            @if is_about_workers { a href=(app_url(app, "/workers")) { (cx.t("Workers")) " →" } }
        }
    }
}

fn open_runs(cx: &PageContext, app: &AppHandle, detail: &TaskDetail) -> Markup {
    let runs = detail.own_runs();
    let awaited = runs.iter().find_map(|run| run.suspension.as_ref()?.signals.first());
    html! {
        @if !runs.is_empty() {
            section.card {
                header { h2 { (cx.t("Open runs")) } }
                @for run in runs.iter().take(MAX_RUNS_SHOWN) {
                    @let update = detail.progress.get(&run.key.shard).cloned().unwrap_or_default();
                    div.run {
                        p {
                            strong { (cx.part(Some(run.phase).filter(|_| run.shards > 1 || run.has_after), run.key.shard)) }
                            (cx.run_badge(run.state))
                            @if let Some(holder) = &run.holder {
                                span.quiet { (cx.say(&say!("attempt {attempt} on {worker}", attempt = run.attempt, worker = holder.worker))) }
                                a href=(log_url(app, &run.key.task_id, "/log", holder.token)) { (cx.t("Whole log")) }
                            } @else if run.state == RunState::Delayed {
                                span.quiet { "→ " (cx.time(run.wake_at)) }
                            } @else if let Some(suspension) = &run.suspension {
                                (steps::suspension(cx, suspension))
                            }
                            @if let Some((done, total)) = update.progress {
                                span.progress { progress value=(done) max=(total) {} (done) " / " (total) }
                            }
                        }
                        @if let Some(output) = &update.output {
                            pre.log #{ "log-" (run.key.shard) } tabindex="0" { (output) }
                        }
                    }
                }
                @if let Some(name) = awaited.filter(|_| app.has_role(Role::Operator)) {
                    div #awaited .run { (steps::signal_form(cx, app, &detail.situation, name)) }
                }
            }
        }
    }
}

fn relatives(cx: &PageContext, app: &AppHandle, task: &TaskSummary, children: &[String]) -> Markup {
    html! {
        section.card {
            header { h2 { (cx.t("Chain")) } a href=(task_url(app, &task.id, "/chain")) { (cx.t("Graph")) } }
            dl.facts {
                @for (label, ids) in [(cx.t("Parents"), &task.after[..]), (cx.t("Children"), children)] {
                    @if !ids.is_empty() { dt { (label) } dd { @for id in ids { div { (task_link(app, id)) } } } }
                }
            }
        }
    }
}

fn definition_list(
    cx: &PageContext,
    app: &AppHandle,
    task: &TaskSummary,
    definition: &Definition,
) -> Markup {
    let columns = [
        (cx.t("Data"), &definition.data),
        (cx.t("Context"), &definition.context),
        (cx.t("Options"), &definition.options),
    ];
    html! {
        dt { (cx.t("Type")) } dd { (type_link(app, &task.task_type)) }
        dt { (cx.t("Schedule")) } dd { (tasks::schedule(cx, task)) (editor::cron_note(cx, &task.cron)) }
        dt { (cx.t("Rounds")) } dd { (task.round) }
        dt { (cx.t("Priority")) } dd { (task.priority) }
        @if let Some(group) = &task.group {
            dt { (cx.t("Group")) } dd { a.plain href=(query_url(app, "/tasks", [("group", group)])) { (group) } }
        }
        @if let Some(mutex) = &task.mutex {
            dt { (cx.t("Mutex")) } dd { a.plain href=(query_url(app, "/tasks", [("mutex", mutex)])) { (mutex) } }
        }
        @if let Some(version) = &task.canary { dt { (cx.t("Canary version")) } dd { (version) } }
        @for (label, text) in columns {
            @if let Some(text) = text { dt.wide { (label) } dd.wide { (json(text)) } }
        }
    }
}

fn more_actions(cx: &PageContext, app: &AppHandle, situation: &Situation) -> Markup {
    let task = &situation.task;
    let shards = task.options().map_or(1, |options| options.shard_count());
    let other_data = html! {
        (field(cx.t("Data, as JSON"), html! { textarea name="data" rows="4" spellcheck="false" { (task.data_map.as_deref().unwrap_or("{}")) } }))
        (button("run", cx.t("Run once with this")))
    };
    let shard_buttons = html! {
        (field(cx.t("Shard"), html! { input type="number" name="number" min="0" max=(shards - 1) required; }))
        (button("disable_shard", cx.t("Disable"))) (button("enable_shard", cx.t("Enable")))
    };
    html! {
        section.card {
            details.fold { summary { (cx.t("Run with other data")) } (task_form(cx, app, situation, html! { div.stack { (other_data) } })) }
            @if task.is_recurring() || task.has_parents() {
                details.fold { summary { (cx.t("Backfill")) } (task_form(cx, app, situation, html! { div.stack { (tasks::backfill_fields(cx)) } })) }
            }
            @if shards > 1 {
                details.fold { summary { (cx.t("Disable a shard")) } (app_buttons(cx, app, &task.id, &revision_of(situation), shard_buttons)) }
            }
            details.fold { summary { (cx.t("Send a signal")) } (steps::signal_form(cx, app, situation, "")) }
        }
    }
}

//! One task: whether it ran, and if not, why.

use maud::{Markup, html};
use taskbell_backends::store::admin::TaskDetail;
use taskbell_core::admin::why::{Reason, Situation, Why};
use taskbell_core::control::operation::task_revision;
use taskbell_core::run::{Origin, RunState};
use taskbell_core::task::State;
use taskbell_core::task::definition::Definition;
use taskbell_core::{rules, say};

use super::question::CONFIRMED;
use super::task_actions::as_seen;
use super::viewer::Viewer;
use super::widgets::{
    Tone, app_buttons, app_url, asking_button, button, field, form, grave_button, hidden, json,
    prose, query_url, task_link, type_link,
};
use super::{editor, layout, rounds, tasks};
use crate::admin::roles::Role;
use crate::admin::{AppDesk, Result};
use crate::web::api::dto::TaskSummary;
use crate::web::http::extract::TaskId;
use crate::web::paths::task_url;

/// The rounds below list the rest.
const RUNS_SHOWN: usize = 12;
const TIMES_SHOWN: usize = 5;

pub async fn page(v: Viewer, app: AppDesk, TaskId(id): TaskId) -> Result<Markup> {
    let (detail, calendars) = (app.detail(&id).await?, app.calendars().await?);
    let Situation { task: row, snapshot, .. } = &detail.situation;
    let task = TaskSummary::of(row, snapshot);
    let upcoming =
        task.next_time.and(rules::upcoming(row, &calendars, snapshot.at, TIMES_SHOWN).ok());
    let upcoming = upcoming.unwrap_or_default();
    let content = html! {
        div #heading .stack data-live="2" {
            header.title {
                div {
                    h1 { span.id { (task.id) } " " (v.state_badge(task.state)) }
                    @if let Some(description) = &task.description { p.quiet { (description) } }
                }
                @if app.may(Role::Operator) { (buttons(&v, &app, &task, &detail.situation)) }
            }
            (why(&v, &app, &detail.situation))
        }
        div.columns {
            div #rounds .stack data-live="2" { (at_work(&v, &detail)) (rounds::card(&v, &app, &detail)) }
            aside.stack {
                section #facts .card data-live="2" {
                    header { h2 { (v.t("Definition")) } a href=(query_url(&app, "/audit", [("task", &task.id)])) { (v.t("Changes")) } }
                    dl.facts {
                        (facts(&v, &app, &task, &Definition::of(row, snapshot.at.column_zone)))
                        @if !upcoming.is_empty() {
                            dt { (v.t("Next time")) }
                            dd { @for time in upcoming { div { (v.time(time)) } } }
                        }
                    }
                }
                @if app.may(Role::Operator) { (more_actions(&v, &app, &detail.situation)) }
            }
        }
    };
    Ok(layout::app_page(&v, &app, "/tasks", &task.id, content))
}

/// A form for `task_actions::carry_out`. It outlasts the task's rounds.
pub fn task_form(v: &Viewer, app: &AppDesk, situation: &Situation, content: Markup) -> Markup {
    let id = &situation.task.id;
    form_with(v, app, id, as_seen(id, &revision(situation), None), content)
}

fn revision(Situation { task, snapshot, .. }: &Situation) -> String {
    task_revision(task, snapshot.at.column_zone)
}

fn form_with(v: &Viewer, app: &AppDesk, id: &str, seen: Markup, content: Markup) -> Markup {
    let fields = html! { (hidden(&[("id", id), (CONFIRMED, "")])) (seen) (content) };
    form(v, &app_url(app, "/tasks"), fields)
}

fn buttons(v: &Viewer, app: &AppDesk, task: &TaskSummary, situation: &Situation) -> Markup {
    let Situation { task: row, runs, requests, .. } = situation;
    let is_busy = row.progress.open.is_some() || !requests.is_empty();
    let mut origins = runs.iter().map(|it| it.origin).chain(requests.iter().map(|it| it.origin));
    let adds_a_round = row.is_recurring()
        && !origins.any(|origin| origin == Origin::Manual)
        && !runs.iter().any(|run| run.state == RunState::Delayed);
    let buttons = html! {
        div.buttons {
            @if is_busy && adds_a_round {
                (grave_button("run", v.t("Run now"), v.t("Add one more round, to run after those that are open or waiting?")))
            } @else if task.state != State::Invalid {
                (button("run", v.t("Run now")))
            }
            @match task.state {
                State::Waiting | State::Running => (button("pause", v.t("Pause"))),
                State::Paused | State::Invalid => (button("resume", v.t("Resume"))),
                State::Done | State::Failed => {}
            }
            a.button href=(task_url(&app.name, &task.id, "/edit")) { (v.t("Edit")) }
            @if is_busy {
                (asking_button("cancel", v.t("Cancel round")))
            }
            @if app.may(Role::Admin) {
                (asking_button("delete", v.t("Delete")))
            }
        }
    };
    form_with(v, app, &task.id, as_seen(&task.id, &task.revision, Some(task.round)), buttons)
}

fn why(v: &Viewer, app: &AppDesk, situation: &Situation) -> Markup {
    let why = situation.why();
    let Why { reason, ref blocker, needs_someone, last_round_failed, .. } = why;
    let tone = match reason {
        _ if last_round_failed => Tone::Bad,
        Reason::Done | Reason::Scheduled => Tone::Good,
        Reason::Running | Reason::Starting => Tone::Busy,
        Reason::Paused | Reason::Held => Tone::Warn,
        _ if needs_someone => Tone::Bad,
        _ => Tone::Warn,
    };
    let is_about_workers =
        matches!(reason, Reason::NoWorker | Reason::SlotsBusy | Reason::Held | Reason::Limited);
    html! {
        p #why .banner.large.(tone) data-reason=(reason.as_str()) {
            @for sentence in why.sentences() { (prose(&v.say(sentence))) " " }
            @if let Some(blocker) = blocker { "→ " (task_link(blocker.app.as_ref().unwrap_or(&app.name), &blocker.task_id)) }
            @if is_about_workers { a href=(app_url(app, "/workers")) { (v.t("Workers")) " →" } }
        }
    }
}

fn at_work(v: &Viewer, detail: &TaskDetail) -> Markup {
    let (runs, news) = (detail.own_runs(), &detail.progress);
    html! {
        @if !runs.is_empty() {
            section.card {
                header { h2 { (v.t("Open runs")) } }
                @for run in runs.iter().take(RUNS_SHOWN) {
                    @let news = news.get(&run.key.shard).cloned().unwrap_or_default();
                    div.run {
                        p {
                            strong { (v.part(Some(run.step).filter(|_| run.shards > 1 || run.has_after), run.key.shard)) }
                            (v.run_badge(run.state))
                            @if let Some(holder) = &run.holder {
                                span.quiet { (v.say(&say!("attempt {attempt} on {worker}", attempt = run.attempt, worker = holder.worker))) }
                            } @else if run.state == RunState::Delayed {
                                span.quiet { "→ " (v.time(run.wake_at)) }
                            }
                            @if let Some((done, total)) = news.progress {
                                span.progress { progress value=(done) max=(total) {} (done) " / " (total) }
                            }
                        }
                        @if let Some(output) = &news.output {
                            pre.log #{ "log-" (run.key.shard) } tabindex="0" { (output) }
                        }
                    }
                }
            }
        }
    }
}

fn facts(v: &Viewer, app: &AppDesk, task: &TaskSummary, definition: &Definition) -> Markup {
    let columns = [
        (v.t("Data"), &definition.data),
        (v.t("Context"), &definition.context),
        (v.t("Options"), &definition.options),
    ];
    html! {
        dt { (v.t("Type")) } dd { (type_link(app, &task.task_type)) }
        dt { (v.t("Schedule")) } dd { (tasks::schedule(v, task)) (editor::cron_note(v, &task.cron)) }
        dt { (v.t("Rounds")) } dd { (task.round) }
        dt { (v.t("Priority")) } dd { (task.priority) }
        @if let Some(mutex) = &task.mutex {
            dt { (v.t("Mutex")) } dd { a.plain href=(query_url(app, "/tasks", [("mutex", mutex)])) { (mutex) } }
        }
        @if let Some(version) = &task.canary { dt { (v.t("Canary version")) } dd { (version) } }
        @for (label, text) in columns {
            @if let Some(text) = text { dt.wide { (label) } dd.wide { (json(text)) } }
        }
    }
}

fn more_actions(v: &Viewer, app: &AppDesk, situation: &Situation) -> Markup {
    let task = &situation.task;
    let shards = task.options().map_or(1, |options| options.shard_count());
    let other_data = html! {
        (field(v.t("Data, as JSON"), html! { textarea name="data" rows="4" spellcheck="false" { (task.data_map.as_deref().unwrap_or("{}")) } }))
        (button("run", v.t("Run once with this")))
    };
    let shard_buttons = html! {
        (field(v.t("Shard"), html! { input type="number" name="number" min="0" max=(shards - 1) required; }))
        (button("disable_shard", v.t("Disable"))) (button("enable_shard", v.t("Enable")))
    };
    html! {
        section.card {
            details.fold { summary { (v.t("Run with other data")) } (task_form(v, app, situation, html! { div.stack { (other_data) } })) }
            @if task.is_recurring() || task.has_parents() {
                details.fold { summary { (v.t("Backfill")) } (task_form(v, app, situation, html! { div.stack { (tasks::backfill_fields(v)) } })) }
            }
            @if shards > 1 {
                details.fold { summary { (v.t("Disable a shard")) } (app_buttons(v, app, [&task.id, &revision(situation)], shard_buttons)) }
            }
        }
    }
}

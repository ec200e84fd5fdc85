//! Canary versions, and their rollouts beside the stable one.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_backends::store::Queue;
use taskbell_core::control::Control;
use taskbell_core::control::canary::{Rollout, Tally, Verdict};
use taskbell_core::control::operation::{Operation, Revisions};
use taskbell_core::name::{Name, digest};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::say;
use taskbell_core::sentence::Sentence;

use super::actions::carry_out;
use super::layout;
use super::question::{CONFIRMED, Confirmable};
use super::viewer::Viewer;
use super::widgets::{
    Tone, app_buttons, app_url, badge, button, control_buttons, count, field, form, grave_button,
    hidden, nothing, numeric, percent, prose, table,
};
use crate::admin::roles::Role;
use crate::admin::{AppDesk, Result};
use crate::web::api::dto::RolloutBody;
use crate::web::http::extract::AsAdmin;

#[derive(Deserialize)]
pub struct Wanted {
    version: String,
    #[serde(rename = "type")]
    task_type: Option<String>,
    percent: u8,
    max_failure_percent: Option<f64>,
    min_attempts: Option<u32>,
    revision: Option<String>,
    back: String,
}

pub async fn save(
    v: Viewer,
    AsAdmin(app): AsAdmin,
    Confirmable(wanted, confirmation): Confirmable<Wanted>,
) -> Result<Response> {
    let Wanted { version, task_type, percent, min_attempts, mut revision, .. } = wanted;
    let max_failure_rate = wanted.max_failure_percent.map(|percent| percent / 100.0);
    let rollout: Rollout =
        RolloutBody { version, task_type, percent, max_failure_rate, min_attempts }.into();
    if confirmation.token().is_some() {
        // The form for a new one cannot know which its type has, so the question shows it.
        let (revisions, snapshot) = (app.revisions().await?, app.snapshot().await?);
        let current = revisions.of(Control::Rollout(rollout.clone()).key());
        let question = Vec::from_iter(objections(&rollout, &snapshot).iter().map(|it| v.say(it)));
        let question = question.join(" ");
        let token = digest(&[current, &question]);
        if let Some(asked) =
            confirmation.ask(&v, &question, &token).filter(|_| !question.is_empty())
        {
            return Ok(asked);
        }
        revision = Some(current.to_owned());
    }
    let done = carry_out(&v, &app, Operation::RollOut { rollout }, revision, &wanted.back).await;
    done.map(IntoResponse::into_response)
}

/// What starting a rollout would undo, as a question. Empty if nothing.
fn objections(wanted: &Rollout, Snapshot { controls, workers, .. }: &Snapshot) -> Vec<Sentence> {
    let version = &wanted.version;
    let running = controls.rollouts().find(|it| it.task_type == wanted.task_type);
    let replaced = running.filter(|it| wanted.replacing(Some(Rollout::clone(it)), 0) != **it);
    let mut sentences = Vec::from_iter(replaced.map(|it| match it.rolled_back {
        Some(_) => say!(
            "This replaces the rollout of {version}, which was rolled back.",
            version = it.version
        ),
        None => say!(
            "This replaces the rollout of {version}, at {percent}%.",
            version = it.version,
            percent = it.percent
        ),
    }));
    if controls.is_aborted(version) {
        sentences.push(say!("{version} was aborted.", version = version));
    }
    let others = || controls.rollouts().filter(|it| it.version != *version);
    let of_every_type = others().find(|it| it.task_type.is_none() && it.rolled_back.is_none());
    if let (Some(name), Some(it), None) = (&wanted.task_type, of_every_type, running) {
        sentences.push(say!(
            "This takes {name} out of the rollout of {version}, at {percent}%.",
            name = name,
            version = it.version,
            percent = it.percent
        ));
    }
    let has_worker =
        workers.iter().any(|it| it.is_alive && it.registration.canary.as_ref() == Some(version));
    // A first rollout may come before its workers. Beside another, its version may be mistyped.
    if sentences.is_empty() && (has_worker || others().next().is_none()) {
        return sentences;
    }
    if !has_worker {
        sentences.push(say!("No live worker has the version {version}.", version = version));
    }
    let percent = wanted.percent;
    sentences.push(say!("Start {version} at {percent}%?", version = version, percent = percent));
    sentences
}

pub async fn page(v: Viewer, app: AppDesk) -> Result<Markup> {
    let revisions = app.revisions().await?;
    let (snapshot, queues) = (app.snapshot().await?, app.queues().await?);
    let content = html! {
        header.title { h1 { (v.t("Rollouts")) } }
        div #rollouts .stack data-live="3" {
            @for rollout in snapshot.controls.rollouts() { (card(&v, &app, rollout, revisions.of(Control::Rollout(rollout.clone()).key()))) }
            @if snapshot.controls.rollouts().next().is_none() {
                section.card { (nothing(v.t("No rollout. One sends a share of the rounds to the workers of a canary version."))) }
            }
            (versions(&v, &app, &snapshot, &revisions, &queues))
        }
        @if app.may(Role::Admin) {
            section.card {
                header { h2 { (v.t("Start a rollout")) } }
                div.padded { (editor(&v, &app, &Rollout::new("", 10).roll_back_above(0.05, 20), None)) }
            }
        }
    };
    Ok(layout::app_page(&v, &app, "/rollouts", v.t("Rollouts"), content))
}

fn card(v: &Viewer, app: &AppDesk, rollout: &Rollout, revision: &str) -> Markup {
    let task_type = rollout.task_type.as_ref().map(Name::as_str);
    let question = say!("End the rollout of {version}?", version = rollout.version);
    let end = grave_button("end_rollout", v.t("End the rollout"), &v.say(&question));
    let side = |label: &str, tally: Tally, is_worse: bool| {
        let (failures, attempts) = (count(tally.failures), count(tally.attempts));
        html! {
            div {
                dt { (label) }
                dd.bad[is_worse] { (percent((tally.attempts > 0).then(|| tally.failure_rate()))) }
                dd.note { (v.say(&say!("{failures} of {attempts} attempts failed", failures = failures, attempts = attempts))) }
            }
        }
    };
    html! {
        section.card.rollout {
            header {
                h2 {
                    (rollout.version) " · " (task_type.unwrap_or(v.t("Every type"))) " "
                    @if rollout.rolled_back.is_some() { (badge(Tone::Bad, v.t("Rolled back"))) }
                    @else { (badge(Tone::Busy, &v.say(&say!("{percent}% of rounds", percent = rollout.percent)))) }
                }
                @if app.may(Role::Admin) { (app_buttons(v, app, [task_type.unwrap_or(""), revision], end)) }
            }
            div.padded.stack {
                @if let Some(why) = &rollout.rolled_back { p.banner.bad { (prose(why)) } }
                dl.tiles {
                    (side(rollout.version.as_str(), rollout.canary, rollout.canary.failure_rate() > rollout.stable.failure_rate()))
                    (side(v.t("Stable"), rollout.stable, false))
                }
                @if app.may(Role::Admin) { (editor(v, app, rollout, Some(revision))) }
            }
        }
    }
}

/// With no revision, it starts a new one.
fn editor(v: &Viewer, app: &AppDesk, rollout: &Rollout, revision: Option<&str>) -> Markup {
    let is_new = revision.is_none();
    let most = rollout.max_failure_rate.map(|rate| (rate * 1e6).round() / 1e4);
    let fields = html! {
        (hidden(&[revision.map_or((CONFIRMED, ""), |it| ("revision", it))]))
        div.filters {
            @if is_new {
                (field(v.t("Canary version"), html! { input name="version" required autocomplete="off"; }))
                (field(v.t("Type"), html! { input name="type" placeholder=(v.t("Every type")) autocomplete="off"; }))
            } @else {
                input type="hidden" name="version" value=(rollout.version);
                input type="hidden" name="type" value=[&rollout.task_type];
            }
            (field(v.t("Share, %"), html! { input type="number" name="percent" min="0" max="100" value=(rollout.percent) required; }))
            (field(v.t("Roll back above, % failed"), html! { input type="number" name="max_failure_percent" min="0" max="99.99" step="any" value=[most]; }))
            (field(v.t("After attempts"), html! { input type="number" name="min_attempts" min="1" value=(rollout.min_attempts); }))
            button.primary[is_new] { @if is_new || rollout.rolled_back.is_some() { (v.t("Start")) } @else { (v.t("Save")) } }
        }
    };
    form(v, &app_url(app, "/rollouts"), fields)
}

fn versions(
    v: &Viewer,
    app: &AppDesk,
    Snapshot { workers, controls, .. }: &Snapshot,
    revisions: &Revisions,
    queues: &[Queue],
) -> Markup {
    let live =
        || workers.iter().filter(|it| it.is_alive).filter_map(|it| it.registration.canary.as_ref());
    let named = controls.0.iter().filter_map(|control| match control {
        Control::Verdict { version, .. } | Control::Rollout(Rollout { version, .. }) => {
            Some(version)
        }
        _ => None,
    });
    let queued = queues.iter().filter_map(|queue| queue.route.canary.as_ref());
    let versions: BTreeSet<_> = live().chain(named).chain(queued).collect();
    let rows = html! {
        @for version in &versions {
            @let verdict = controls.verdict(version);
            @let control = Control::Verdict { version: Name::clone(version), verdict: Verdict::Aborted };
            tr {
                td { span.id { (version) } }
                td {
                    @match verdict {
                        None => (badge(Tone::Busy, v.t("Canary"))),
                        Some(Verdict::Promoted) => (badge(Tone::Good, v.t("Promoted"))),
                        Some(Verdict::Aborted) => (badge(Tone::Bad, v.t("Aborted"))),
                    }
                }
                td.number data-label=(v.t("Workers")) { (live().filter(|it| it == version).count()) }
                td.end { @if app.may(Role::Admin) { (control_buttons(v, app, revisions, control, html! {
                    @if verdict.is_some() { (button("reset", v.t("Make it a canary again"))) } @else {
                        (grave_button("promote", v.t("Promote"), &v.say(&say!("Let the workers of {version} take all stable work too?", version = version))))
                        (grave_button("abort", v.t("Abort"), &v.say(&say!("Send all the work of {version} to the stable workers?", version = version))))
                    }
                })) } }
            }
        }
    };
    html! {
        @if !versions.is_empty() {
            section.card {
                header { h2 { (v.t("Versions")) } }
                (table(&[v.t("Canary version"), v.t("State"), &numeric(v.t("Workers")), ""], rows))
            }
        }
    }
}

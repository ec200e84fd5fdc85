//! The rollouts page: each rollout's canary compared with the stable version, and the list of
//! canary versions.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_backends::store::Queue;
use taskbell_core::control::Control;
use taskbell_core::control::canary::{Rollout, Tally, Verdict};
use taskbell_core::name::{Name, digest};
use taskbell_core::operation::{Operation, Revisions};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::say;
use taskbell_core::sentence::Sentence;

use super::actions::apply_and_redirect;
use super::confirm::{CONFIRMED, Confirmable};
use super::context::PageContext;
use super::layout;
use super::widgets::{
    Tone, app_buttons, app_url, badge, button, confirm_button, control_buttons, count,
    empty_message, field, form, hidden, numeric, percent, prose, table,
};
use crate::access::Role;
use crate::admin::{AppHandle, Result};
use crate::web::api::dto::RolloutBody;
use crate::web::auth::AsAdmin;

#[derive(Deserialize)]
pub struct RolloutForm {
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
    cx: PageContext,
    AsAdmin(app): AsAdmin,
    Confirmable(wanted, confirmation): Confirmable<RolloutForm>,
) -> Result<Response> {
    let RolloutForm { version, task_type, percent, min_attempts, mut revision, .. } = wanted;
    let max_failure_rate = wanted.max_failure_percent.map(|percent| percent / 100.0);
    let rollout: Rollout =
        RolloutBody { version, task_type, percent, max_failure_rate, min_attempts }.into();
    if confirmation.token().is_some() {
        // The form for a new rollout cannot know whether its type already has one, so it has no
        // revision. The prompt describes the existing rollout, and its token covers the revision.
        let revisions = app.revisions().await?;
        let snapshot = app.snapshot().await?;
        let current = revisions.of(Control::Rollout(rollout.clone()).key());
        let sentences = confirmation_prompt(&rollout, &snapshot);
        let prompt =
            sentences.iter().map(|sentence| cx.say(sentence)).collect::<Vec<_>>().join(" ");
        let token = digest(&[current, &prompt]);
        if let Some(response) =
            confirmation.ask(&cx, &prompt, &token).filter(|_| !prompt.is_empty())
        {
            return Ok(response);
        }
        revision = Some(current.to_owned());
    }
    let done =
        apply_and_redirect(&cx, &app, Operation::RollOut { rollout }, revision, &wanted.back).await;
    done.map(IntoResponse::into_response)
}

/// Returns a prompt that says what starting the rollout would undo, or why it may be a mistake. It
/// is empty if no confirmation is needed.
fn confirmation_prompt(
    wanted: &Rollout,
    Snapshot { controls, workers, .. }: &Snapshot,
) -> Vec<Sentence> {
    let version = &wanted.version;
    let running = controls.rollouts().find(|other| other.task_type == wanted.task_type);
    let mut sentences = Vec::new();
    if let Some(old) = running
        && wanted.replacing(Some(old.clone()), 0) != *old
    {
        sentences.push(match old.rolled_back {
            Some(_) => say!(
                "This replaces the rollout of {version}, which was rolled back.",
                version = old.version
            ),
            None => say!(
                "This replaces the rollout of {version}, at {percent}%.",
                version = old.version,
                percent = old.percent
            ),
        });
    }
    if controls.is_aborted(version) {
        sentences.push(say!("{version} was aborted.", version = version));
    }
    let others = || controls.rollouts().filter(|other| other.version != *version);
    let of_every_type =
        others().find(|other| other.task_type.is_none() && other.rolled_back.is_none());
    if let Some(name) = &wanted.task_type
        && let Some(other) = of_every_type
        && running.is_none()
    {
        sentences.push(say!(
            "This takes {name} out of the rollout of {version}, at {percent}%.",
            name = name,
            version = other.version,
            percent = other.percent
        ));
    }
    let has_worker = workers
        .iter()
        .any(|worker| worker.is_alive && worker.registration.canary.as_ref() == Some(version));
    // The first rollout may be started before its workers are. If another version has a rollout, a
    // version without workers may be a typo.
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

pub async fn page(cx: PageContext, app: AppHandle) -> Result<Markup> {
    let revisions = app.revisions().await?;
    let snapshot = app.snapshot().await?;
    let queues = app.queues().await?;
    let content = html! {
        header.title { h1 { (cx.t("Rollouts")) } }
        div #rollouts .stack data-live="3" {
            @for rollout in snapshot.controls.rollouts() { (card(&cx, &app, rollout, revisions.of(Control::Rollout(rollout.clone()).key()))) }
            @if snapshot.controls.rollouts().next().is_none() {
                section.card { (empty_message(cx.t("No rollout. One sends a share of the rounds to the workers of a canary version."))) }
            }
            (versions(&cx, &app, &snapshot, &revisions, &queues))
        }
        @if app.has_role(Role::Admin) {
            section.card {
                header { h2 { (cx.t("Start a rollout")) } }
                div.padded { (editor(&cx, &app, &Rollout::new("", 10).roll_back_above(0.05, 20), None)) }
            }
        }
    };
    Ok(layout::app_page(&cx, &app, "/rollouts", cx.t("Rollouts"), content))
}

fn card(cx: &PageContext, app: &AppHandle, rollout: &Rollout, revision: &str) -> Markup {
    let task_type = rollout.task_type.as_ref().map(Name::as_str);
    let prompt = say!("End the rollout of {version}?", version = rollout.version);
    let end = confirm_button("end_rollout", cx.t("End the rollout"), &cx.say(&prompt));
    let tile = |label: &str, tally: Tally, is_worse: bool| {
        let failures = count(tally.failures);
        let attempts = count(tally.attempts);
        html! {
            div {
                dt { (label) }
                dd.bad[is_worse] { (percent((tally.attempts > 0).then(|| tally.failure_rate()))) }
                dd.note { (cx.say(&say!("{failures} of {attempts} attempts failed", failures = failures, attempts = attempts))) }
            }
        }
    };
    html! {
        section.card.rollout {
            header {
                h2 {
                    (rollout.version) " · " (task_type.unwrap_or(cx.t("Every type"))) " "
                    @if rollout.rolled_back.is_some() { (badge(Tone::Bad, cx.t("Rolled back"))) }
                    @else { (badge(Tone::Busy, &cx.say(&say!("{percent}% of rounds", percent = rollout.percent)))) }
                }
                @if app.has_role(Role::Admin) { (app_buttons(cx, app, task_type.unwrap_or(""), revision, end)) }
            }
            div.padded.stack {
                @if let Some(why) = &rollout.rolled_back { p.banner.bad { (prose(why)) } }
                dl.tiles {
                    (tile(rollout.version.as_str(), rollout.canary, rollout.canary.failure_rate() > rollout.stable.failure_rate()))
                    (tile(cx.t("Stable"), rollout.stable, false))
                }
                @if app.has_role(Role::Admin) { (editor(cx, app, rollout, Some(revision))) }
            }
        }
    }
}

/// The form that edits a rollout. Without a revision, it starts a new one.
fn editor(cx: &PageContext, app: &AppHandle, rollout: &Rollout, revision: Option<&str>) -> Markup {
    let is_new = revision.is_none();
    let max_failure_percent = rollout.max_failure_rate.map(|rate| (rate * 1e6).round() / 1e4);
    let fields = html! {
        (hidden(&[revision.map_or((CONFIRMED, ""), |revision| ("revision", revision))]))
        div.filters {
            @if is_new {
                (field(cx.t("Canary version"), html! { input name="version" required autocomplete="off"; }))
                (field(cx.t("Type"), html! { input name="type" placeholder=(cx.t("Every type")) autocomplete="off"; }))
            } @else {
                input type="hidden" name="version" value=(rollout.version);
                input type="hidden" name="type" value=[&rollout.task_type];
            }
            (field(cx.t("Share, %"), html! { input type="number" name="percent" min="0" max="100" value=(rollout.percent) required; }))
            (field(cx.t("Roll back above, % failed"), html! { input type="number" name="max_failure_percent" min="0" max="99.99" step="any" value=[max_failure_percent]; }))
            (field(cx.t("After attempts"), html! { input type="number" name="min_attempts" min="1" value=(rollout.min_attempts); }))
            button.primary[is_new] { @if is_new || rollout.rolled_back.is_some() { (cx.t("Start")) } @else { (cx.t("Save")) } }
        }
    };
    form(cx, &app_url(app, "/rollouts"), fields)
}

fn versions(
    cx: &PageContext,
    app: &AppHandle,
    Snapshot { workers, controls, .. }: &Snapshot,
    revisions: &Revisions,
    queues: &[Queue],
) -> Markup {
    let live = || {
        workers
            .iter()
            .filter(|worker| worker.is_alive)
            .filter_map(|worker| worker.registration.canary.as_ref())
    };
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
                        None => (badge(Tone::Busy, cx.t("Canary"))),
                        Some(Verdict::Promoted) => (badge(Tone::Good, cx.t("Promoted"))),
                        Some(Verdict::Aborted) => (badge(Tone::Bad, cx.t("Aborted"))),
                    }
                }
                td.number data-label=(cx.t("Workers")) { (live().filter(|canary| canary == version).count()) }
                td.end { @if app.has_role(Role::Admin) { (control_buttons(cx, app, revisions, control, html! {
                    @if verdict == Some(Verdict::Promoted) {
                        (confirm_button("reset", cx.t("Make it a canary again"), &cx.say(&say!("Stop the workers of {version} from taking stable work? Where there is no stable worker, that work will wait.", version = version))))
                    } @else if verdict.is_some() { (button("reset", cx.t("Make it a canary again"))) } @else {
                        (confirm_button("promote", cx.t("Promote"), &cx.say(&say!("Let the workers of {version} take all stable work too?", version = version))))
                        (confirm_button("abort", cx.t("Abort"), &cx.say(&say!("Send all the work of {version} to the stable workers?", version = version))))
                    }
                })) } }
            }
        }
    };
    html! {
        @if !versions.is_empty() {
            section.card {
                header { h2 { (cx.t("Versions")) } }
                (table(&[cx.t("Canary version"), cx.t("State"), &numeric(cx.t("Workers")), ""], rows))
            }
        }
    }
}

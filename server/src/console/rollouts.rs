//! Canary versions, and their rollouts beside the stable one.

use std::collections::BTreeSet;

use axum::response::Redirect;
use maud::{Markup, html};
use serde::Deserialize;
use taskbell_backends::store::Queue;
use taskbell_core::access::Role;
use taskbell_core::canary::{Rollout, Tally, Verdict};
use taskbell_core::control::Control;
use taskbell_core::name::Name;
use taskbell_core::operation::Operation;
use taskbell_core::say;
use taskbell_core::scene::Scene;

use super::actions::carry_out;
use super::guard::Form;
use super::layout;
use super::viewer::Viewer;
use super::widgets::{
    Tone, app_buttons, app_url, badge, button, count, field, form, grave_button, nothing, numeric,
    percent, prose, table,
};
use crate::api::shapes::RolloutBody;
use crate::desk::{AppDesk, Result};
use crate::http::extract::AsAdmin;

#[derive(Deserialize)]
pub struct Wanted {
    version: String,
    #[serde(rename = "type")]
    task_type: Option<String>,
    percent: u8,
    max_failure_percent: Option<f64>,
    min_attempts: Option<u32>,
    back: String,
}

pub async fn save(
    v: Viewer,
    AsAdmin(app): AsAdmin,
    Form(wanted): Form<Wanted>,
) -> Result<Redirect> {
    let Wanted { version, task_type, percent, max_failure_percent, min_attempts, back } = wanted;
    let max_failure_rate = max_failure_percent.map(|percent| percent / 100.0);
    let rollout =
        RolloutBody { version, task_type, percent, max_failure_rate, min_attempts }.into();
    carry_out(&v, &app, Operation::RollOut { rollout }, &back).await
}

pub async fn page(v: Viewer, app: AppDesk) -> Result<Markup> {
    let (scene, queues) = (app.scene().await?, app.queues().await?);
    let content = html! {
        header.title { h1 { (v.t("Rollouts")) } }
        div #rollouts .stack data-live="3" {
            @for rollout in scene.controls.rollouts() { (card(&v, &app, rollout)) }
            @if scene.controls.rollouts().next().is_none() {
                section.card { (nothing(v.t("No rollout. One sends a share of the rounds to the workers of a canary version."))) }
            }
            (versions(&v, &app, &scene, &queues))
        }
        @if app.may(Role::Admin) {
            section.card {
                header { h2 { (v.t("Start a rollout")) } }
                div.padded { (editor(&v, &app, &Rollout::new("", 10).roll_back_above(0.05, 20), true)) }
            }
        }
    };
    Ok(layout::app_page(&v, &app, "/rollouts", v.t("Rollouts"), content))
}

fn card(v: &Viewer, app: &AppDesk, rollout: &Rollout) -> Markup {
    let task_type = rollout.task_type.as_ref().map(Name::as_str);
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
                @if app.may(Role::Admin) { (app_buttons(v, app, task_type.unwrap_or(""), button("end_rollout", v.t("End the rollout")))) }
            }
            div.padded.stack {
                @if let Some(why) = &rollout.rolled_back { p.banner.bad { (prose(why)) } }
                dl.tiles {
                    (side(rollout.version.as_str(), rollout.canary, rollout.canary.failure_rate() > rollout.stable.failure_rate()))
                    (side(v.t("Stable"), rollout.stable, false))
                }
                @if app.may(Role::Admin) { (editor(v, app, rollout, false)) }
            }
        }
    }
}

fn editor(v: &Viewer, app: &AppDesk, rollout: &Rollout, is_new: bool) -> Markup {
    let most = rollout.max_failure_rate.map(|rate| (rate * 1e6).round() / 1e4);
    let fields = html! {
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
    Scene { workers, controls, .. }: &Scene,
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
                td.end { @if app.may(Role::Admin) { (app_buttons(v, app, version.as_str(), html! {
                    @if verdict.is_some() { (button("reset", v.t("Make it a canary again"))) } @else {
                        (grave_button("promote", v.t("Promote"), v.t("Let this version's workers take all stable work too?")))
                        (grave_button("abort", v.t("Abort"), v.t("Send all of this version's work to the stable workers?")))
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

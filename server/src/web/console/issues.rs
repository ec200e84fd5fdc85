//! The list of what needs attention.

use maud::{Markup, html};
use taskbell_backends::store::admin::StateFilter;
use taskbell_core::admin::issue::{Issue, Kind};

use super::context::PageContext;
use super::links::Links;
use super::widgets::{Tone, app_url, prose, task_link};
use crate::admin::AppHandle;
use crate::paths::type_path;

pub fn card(cx: &PageContext, issues: &[(&AppHandle, Issue)], names_apps: bool) -> Markup {
    html! {
        section.card {
            header { h2 { (cx.t("Needs attention")) } }
            ul.issues {
                @for (app, issue) in issues {
                    li.(if issue.kind <= Kind::Invalid { Tone::Bad } else { Tone::Warn }) {
                        p {
                            @if names_apps && !is_shared(issue) { a.plain href=(app_url(app, "")) { strong { (app.name) } } " · " }
                            (prose(&cx.say(&issue.sentence)))
                        }
                        p.links {
                            @for id in &issue.tasks { (task_link(app, id)) }
                            @for (url, label) in links(cx, app, issue) { a.tight href=(url) { (label) " →" } }
                        }
                    }
                }
            }
        }
    }
}

/// Whether the issue is an outage of a service that all apps share.
pub fn is_shared(issue: &Issue) -> bool {
    issue.kind == Kind::Unreachable && !issue.subject.is_empty()
}

/// The URLs and the labels of the pages that have more about an issue.
fn links(cx: &PageContext, app: &AppHandle, issue: &Issue) -> Vec<(String, &'static str)> {
    let task_type = issue.task_type.as_ref().map(|name| name.as_str());
    let tasks = |state| (Links { cx, app, task_type }.tasks(state), cx.t("Tasks"));
    let causes = || {
        (app_url(app, &format!("/{}", type_path(task_type.unwrap_or_default()))), cx.t("Causes"))
    };
    match issue.kind {
        Kind::Failed => vec![tasks(StateFilter::LastFailed), causes()],
        Kind::Failing => vec![tasks(StateFilter::Retrying), causes()],
        Kind::Invalid | Kind::UnknownStatus => vec![tasks(StateFilter::Invalid)],
        Kind::Overdue => vec![tasks(StateFilter::Backlog)],
        Kind::RunningLong => vec![tasks(StateFilter::Executing)],
        Kind::RolledBack => vec![(app_url(app, "/rollouts"), cx.t("Rollouts"))],
        Kind::CalendarEnding => vec![(app_url(app, "/calendars"), cx.t("Calendars"))],
        Kind::NoWorker | Kind::NoFreeSlot | Kind::WorkerMismatch | Kind::Held => {
            vec![(app_url(app, "/workers"), cx.t("Workers"))]
        }
        Kind::Unreachable | Kind::Unfinished | Kind::MissingParent => Vec::new(),
    }
}

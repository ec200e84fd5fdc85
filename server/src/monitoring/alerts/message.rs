//! A message as people read it.

use taskbell_core::limits::truncate;
use taskbell_core::say;

use super::state::{Alert, Message};
use crate::language::Language;
use crate::web::paths::task_url;

const TEXT_CHARS: usize = 500;
const ID_CHARS: usize = 80;
/// For the line that says how many were left out.
const RESERVED_BYTES: usize = 60;

pub struct Letter {
    /// `firing`, `resolved` or `test`.
    pub status: &'static str,
    /// If it is about just one.
    pub app: Option<String>,
    /// Holds no task's text, so that it is safe in a header.
    pub title: String,
    /// Each with its link.
    pub alerts: Vec<(Alert, Option<String>)>,
    language: Language,
}

impl Letter {
    pub fn of(message: &Message, language: Language, public_url: Option<&str>) -> Self {
        let Message { is_recovery, alerts, .. } = message;
        let mut apps = alerts.iter().filter_map(|alert| alert.app.clone());
        let app = apps.next().filter(|first| apps.all(|app| app == *first));
        let title = match (&app, is_recovery) {
            (Some(app), false) => say!("{app} needs attention", app = app),
            (Some(app), true) => say!("resolved in {app}", app = app),
            (None, false) => say!("services need attention"),
            (None, true) => say!("services have recovered"),
        };
        let linked = |alert: &Alert| (alert.clone(), public_url.map(|base| link(base, alert)));
        Self {
            status: if *is_recovery { "resolved" } else { "firing" },
            app,
            title: format!("[Taskbell] {}", language.say(&title)),
            alerts: alerts.iter().map(linked).collect(),
            language,
        }
    }

    pub fn test(channel: &str, language: Language) -> Self {
        let title = language.say(&say!("a test of the alert channel {name}", name = channel));
        let title = format!("[Taskbell] {title}");
        Self { status: "test", app: None, title, alerts: Vec::new(), language }
    }

    /// At most `most_bytes`, of lines that `escape` has made plain text for the reader's app.
    /// Gives how many of the alerts it holds too, which is at least one if there is any.
    pub fn text(&self, most_bytes: usize, escape: fn(&str) -> String) -> (String, usize) {
        let mut text = self.title.clone();
        let mut add = |line: String| {
            let fits = text.len() + 1 + line.len() + RESERVED_BYTES <= most_bytes;
            if fits {
                text.extend(["\n", &line]);
            }
            fits
        };
        for (shown, (alert, link)) in self.alerts.iter().enumerate() {
            let mut said = tidy(&alert.text, TEXT_CHARS);
            if self.status == "resolved" {
                said = self.language.say(&say!("no longer: {text}", text = said));
            }
            let mut line = format!("- {}", escape(&said));
            if shown == 0 {
                line.truncate(line.floor_char_boundary(most_bytes / 2));
            }
            if !add(line) {
                let more = say!("and {count} more", count = self.alerts.len() - shown);
                return (format!("{text}\n{}", self.language.say(&more)), shown);
            }
            if !alert.tasks.is_empty() {
                let ids: Vec<_> = alert.tasks.iter().map(|id| tidy(id, ID_CHARS)).collect();
                let ids = self.language.say(&say!("tasks: {ids}", ids = ids.join(", ")));
                add(format!("  {}", escape(&ids)));
            }
            if let Some(link) = link {
                add(format!("  {link}"));
            }
        }
        (text, self.alerts.len())
    }
}

/// One line, so that a task's text cannot pass for another alert.
fn tidy(text: &str, chars: usize) -> String {
    let start = truncate(text, chars);
    let words =
        start.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join(" ") + if start.len() < text.len() { "…" } else { "" }
}

fn link(base: &str, alert: &Alert) -> String {
    match (&alert.app, &alert.tasks[..]) {
        (None, _) => format!("{base}/"),
        (Some(app), [id]) => format!("{base}{}", task_url(app, id, "")),
        (Some(app), _) => format!("{base}/apps/{app}"),
    }
}

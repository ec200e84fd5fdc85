//! Renders a message as text for people to read.

use taskbell_core::limits::truncate;
use taskbell_core::say;

use super::alert::Alert;
use super::delivery::Message;
use crate::language::Language;
use crate::paths::task_url_under;

const MAX_TEXT_CHARS: usize = 500;
const MAX_ID_CHARS: usize = 80;
/// Space kept for the line that says how many alerts were left out.
const RESERVED_BYTES: usize = 60;

/// The text of a message, cut to fit a receiver's size limit.
pub(super) struct Body {
    pub text: String,
    /// How many alerts fit. At least one does, if the message has any.
    pub alerts: usize,
}

/// A message with its title and links, in a channel's language.
pub struct RenderedMessage {
    /// `firing`, `resolved` or `test`.
    pub status: &'static str,
    /// Set if the message is about exactly one app.
    pub app: Option<String>,
    /// Contains no text from a task, so it is safe in a mail header.
    pub title: String,
    /// Each alert, with its link to the console.
    pub alerts: Vec<(Alert, Option<String>)>,
    language: Language,
}

impl RenderedMessage {
    pub(super) fn of(message: &Message, language: Language, public_url: Option<&str>) -> Self {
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

    /// Returns at most `max_bytes` of text. `escape` makes a line plain text for the receiver.
    pub(super) fn text(&self, max_bytes: usize, escape: fn(&str) -> String) -> Body {
        let mut text = self.title.clone();
        let mut add = |line: String| {
            let fits = text.len() + 1 + line.len() + RESERVED_BYTES <= max_bytes;
            if fits {
                text.extend(["\n", &line]);
            }
            fits
        };
        for (shown, (alert, link)) in self.alerts.iter().enumerate() {
            let mut summary = single_line(&alert.text, MAX_TEXT_CHARS);
            if self.status == "resolved" {
                summary = self.language.say(&say!("no longer: {text}", text = summary));
            }
            let mut line = format!("- {}", escape(&summary));
            if shown == 0 {
                line.truncate(line.floor_char_boundary(max_bytes / 2));
            }
            if !add(line) {
                let more = say!("and {count} more", count = self.alerts.len() - shown);
                return Body {
                    text: format!("{text}\n{}", self.language.say(&more)),
                    alerts: shown,
                };
            }
            if !alert.tasks.is_empty() {
                let ids: Vec<_> =
                    alert.tasks.iter().map(|id| single_line(id, MAX_ID_CHARS)).collect();
                let ids = self.language.say(&say!("tasks: {ids}", ids = ids.join(", ")));
                add(format!("  {}", escape(&ids)));
            }
            if let Some(link) = link {
                add(format!("  {link}"));
            }
        }
        Body { text, alerts: self.alerts.len() }
    }
}

/// Truncates `text` and puts it on one line, so that a task's text cannot look like another alert.
fn single_line(text: &str, chars: usize) -> String {
    let start = truncate(text, chars);
    let words =
        start.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ") + if start.len() < text.len() { "…" } else { "" }
}

fn link(base: &str, alert: &Alert) -> String {
    match (&alert.app, &alert.tasks[..]) {
        (None, _) => format!("{base}/"),
        (Some(app), [id]) => task_url_under(base, app, id, ""),
        (Some(app), _) => format!("{base}/apps/{app}"),
    }
}

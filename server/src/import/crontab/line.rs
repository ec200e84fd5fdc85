//! Parses the time fields at the start of a crontab line.

use jiff::tz::TimeZone;
use taskbell_core::name::share_of;
use taskbell_core::schedule::cron::Cron;
use taskbell_core::task::Invalid;

/// The first and last value of each field.
const BOUNDS: [(u16, u16); 5] = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)];

pub struct Line<'a> {
    /// Five fields, or a shorthand.
    pub times: String,
    /// The command, with or without a user before it.
    pub rest: &'a str,
}

pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        // In cronie, a leading dash means that the job is not logged.
        let mut fields = Vec::new();
        let mut rest = text.strip_prefix('-').unwrap_or(text);
        // Check this first. The cron parser's error would quote the text, which may be the rest of
        // a wrapped command.
        let has_times = rest.starts_with(|c: char| c.is_numeric() || "*＊@~/?".contains(c));
        for _ in 0..if rest.starts_with('@') { 1 } else { 5 } {
            let (field, after_field) = first_word(rest);
            rest = after_field;
            fields.push(field);
        }
        if rest.is_empty() || !has_times {
            Err(Invalid::new("job", "expected five time fields and a command, or NAME=value"))
        } else if is_time_field(first_word(rest).0) {
            Err(Invalid::new("cron", "has more than the five fields of a crontab"))
        } else {
            Ok(Self { times: fields.join(" "), rest })
        }
    }

    /// Returns the times in Taskbell's syntax. It rewrites a step that is longer than its field,
    /// and cronie's `a~b` for a random value. The chosen value is the same on every import of the
    /// line.
    pub fn cron(&self) -> String {
        let field = |(field, bounds): (&str, (u16, u16))| {
            let items =
                field.split(',').map(|item| self.rewrite(item, bounds).unwrap_or(item.into()));
            items.collect::<Vec<_>>().join(",")
        };
        self.times.split(' ').zip(BOUNDS).map(field).collect::<Vec<_>>().join(" ")
    }

    fn rewrite(&self, item: &str, (min, max): (u16, u16)) -> Option<String> {
        if let Some((range, step)) = item.split_once('/') {
            let size = max - min + 1;
            return (step.parse::<u32>().ok()? > size.into()).then(|| format!("{range}/{size}"));
        }
        let end = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
        let (first, last) = item.split_once('~')?;
        let (first, last): (u16, u16) = (end(first, min)?, end(last, max)?);
        let count = f64::from(last.checked_sub(first)?) + 1.0;
        Some((first + (share_of(&[self.rest, &max.to_string()]) * count) as u16).to_string())
    }
}

/// `sun` alone is more likely a user or a program than a weekday.
fn is_time_field(word: &str) -> bool {
    let is_weekday = || Cron::parse(&format!("0 0 * * {word}"), TimeZone::UTC).is_ok();
    word.starts_with(['*', '?'])
        || word.chars().all(|c| "0123456789,-/".contains(c))
        || (!word.chars().all(char::is_lowercase) && is_weekday())
}

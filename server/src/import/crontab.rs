//! Converts a crontab, following the rules of Debian's cron and cronie.

mod command;
mod line;
mod owner;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use taskbell_core::duration::DurationText;
use taskbell_core::limits::TASKS_AT_ONCE;
use taskbell_core::name::{Name, digest};
use taskbell_core::schedule::cron::is_beyond_crontab;
use taskbell_core::task::Invalid;
use taskbell_core::task::options::{Misfire, Options};
use taskbell_core::time::zone;

use self::command::Command;
use self::line::Line;
pub use self::owner::Owner;
use super::ids::ReadableId;
use super::{Draft, ImportOptions, Plan, Timing};

const MAIL_VARIABLES: [&str; 4] =
    ["MAILTO", "MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"];
/// The variables are limited because every job's handler repeats all of them.
const MAX_VARIABLE_BYTES: usize = 16_384;

type Variables<'a> = BTreeMap<&'a str, &'a str>;

/// The settings from the lines above a job.
#[derive(Clone)]
struct Scope<'a> {
    variables: Variables<'a>,
    variable_bytes: usize,
    /// An error after an invalid `CRON_TZ`, so that later jobs do not silently use another zone.
    zone: Result<Option<&'a str>, Invalid>,
    jitter: Option<Duration>,
}

struct Entry<'a> {
    place: String,
    cron: String,
    /// Whether `cron` differs from the line's times.
    is_rewritten: bool,
    zone: Option<&'a str>,
    jitter: Option<Duration>,
    command: Command<'a>,
}

pub fn read(text: &str, owner: Owner, setup: &ImportOptions) -> Plan {
    let mut plan = Plan::default();
    let mut entries = Vec::new();
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).enumerate();
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let jobs = lines.clone().filter_map(|(_, line)| Line::parse(line).ok());
    let owner = match owner.resolve(&Vec::from_iter(jobs.take(TASKS_AT_ONCE)), &mut plan) {
        Ok(owner) => owner,
        Err(error) => {
            plan.add_error("crontab", error);
            return plan;
        }
    };
    let mut scope =
        Scope { variables: Variables::new(), variable_bytes: 0, zone: Ok(None), jitter: None };
    for (index, line) in lines {
        let place = format!("line {}", index + 1);
        let read = match assignment(line) {
            Some((name, value)) => scope.set(name, value, &place, &mut plan),
            None => scope.entry(line, owner, &place).map(|entry| entries.push(entry)),
        };
        read.unwrap_or_else(|error| plan.add_error(&place, error));
        if entries.len() > TASKS_AT_ONCE {
            let cause = format!("the maximum for one import is {TASKS_AT_ONCE}; split the file");
            plan.add_error(&place, Invalid::new("jobs", cause));
            return plan;
        }
    }
    if owner == Owner::Worker && !entries.is_empty() {
        plan.note("crontab", "user", "commands run as the worker's user; --user names another");
    }
    add_all(&entries, setup, &mut plan);
    plan
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = unquoted(name.trim());
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    (is_name && !name.contains(char::is_whitespace)).then(|| (name, unquoted(value.trim())))
}

fn unquoted(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    ['"', '\''].into_iter().find_map(within).unwrap_or(text)
}

fn cron_zone(name: &str) -> Result<Option<&str>, String> {
    if name.split_whitespace().count() > 5 {
        return Err("must be on a line of its own, above its jobs".into());
    }
    if zone::parse_offset(name).is_ok_and(|offset| !offset.is_zero()) {
        return Err(format!("cron and Java give {name:?} opposite signs; write an IANA name"));
    }
    zone::parse(name).map(|_| Some(name).filter(|name| !name.is_empty()))
}

impl<'a> Scope<'a> {
    fn set(
        &mut self,
        name: &'a str,
        value: &'a str,
        place: &str,
        plan: &mut Plan,
    ) -> Result<(), Invalid> {
        match name {
            "CRON_TZ" => {
                let zone = cron_zone(value.trim_start_matches(':'));
                let inherited_error =
                    || Invalid::new("CRON_TZ", format!("the value on {place} cannot be read"));
                self.zone = zone.clone().map_err(|_| inherited_error());
                zone.map_err(|cause| Invalid::new("CRON_TZ", cause))?;
            }
            "RANDOM_DELAY" => {
                let minutes: Result<u16, _> = if value.is_empty() { Ok(0) } else { value.parse() };
                let minutes =
                    minutes.map_err(|_| Invalid::new("RANDOM_DELAY", "is not minutes"))?;
                self.jitter = (minutes > 0).then(|| Duration::from_mins(minutes.into()));
            }
            _ if MAIL_VARIABLES.contains(&name) => {
                if !value.is_empty() {
                    let reason =
                        "output goes to the history, and an [alerts] channel can mail failures";
                    plan.note(place, name, reason);
                }
            }
            _ => {
                let replaced = self.variables.get(name).map_or(0, |old| name.len() + old.len());
                let bytes = self.variable_bytes - replaced + name.len() + value.len();
                if bytes > MAX_VARIABLE_BYTES {
                    let cause = format!("the maximum is {MAX_VARIABLE_BYTES} bytes in all");
                    return Err(Invalid::new("variables", cause));
                }
                self.variables.insert(name, value);
                self.variable_bytes = bytes;
            }
        }
        Ok(())
    }

    fn entry(&self, line: &'a str, owner: Owner<'a>, place: &str) -> Result<Entry<'a>, Invalid> {
        let line = Line::parse(line)?;
        let (cron, (user, text)) = (line.cron(), owner.split(line.rest)?);
        // `-n` is cronie's option to send mail only after a failure.
        let text = text.strip_prefix("-n ").map_or(text, str::trim_start);
        if text.starts_with('-') {
            return Err(Invalid::new(
                "command",
                "starts with an option of cron's own; take it out",
            ));
        }
        let zone = self.zone.clone()?;
        let command = Command::new(text, user, &self.variables);
        Ok(Entry {
            place: place.into(),
            is_rewritten: cron != line.times,
            cron,
            zone,
            jitter: self.jitter,
            command,
        })
    }
}

/// Takes (name, detail) pairs and returns unique names. A name that occurs with different details
/// gets a digest of the detail appended. The result does not depend on the order of lines.
fn disambiguate(named: Vec<(String, String)>) -> Vec<String> {
    let mut sharers = HashMap::<_, HashSet<_>>::new();
    for (name, detail) in &named {
        sharers.entry(name).or_default().insert(detail);
    }
    let unique = |(name, detail): &(String, String)| match sharers[name].len() {
        1 => name.clone(),
        _ => format!("{name}-{:.6}", digest(&[detail])),
    };
    named.iter().map(unique).collect()
}

impl Entry<'_> {
    /// Notes where the task will behave differently from cron, or from what its author may expect.
    fn note_differences(&self, setup: &ImportOptions, plan: &mut Plan) {
        let Self { place, cron, zone, command, .. } = self;
        let is_elsewhere = |zone| Some(Name::fold(zone)) != setup.zone.as_deref().map(Name::fold);
        if self.is_rewritten {
            let reason =
                "~ is one fixed value, and a step starts again in each hour, day and so on";
            plan.note(place, "cron", format!("becomes {cron:?}: {reason}"));
        }
        let differences = [
            (
                is_beyond_crontab(cron),
                "cron",
                "cron refuses or misreads 22-2, 5/15, L, W and #, so the task arrives paused",
            ),
            (
                zone.is_some_and(is_elsewhere),
                "CRON_TZ",
                "is obeyed, as in cronie; take it out if Debian's cron ran this, as that ignores it",
            ),
            (
                command.sets("TZ") && zone.is_none(),
                "TZ",
                "only the command gets it; the schedule is read in --zone",
            ),
            (
                command.has_input(),
                "%",
                r"as in cron, the rest of the line is the command's input; \% is a plain one",
            ),
            (
                command.has_two_backslashes(),
                r"\\",
                "the shell gets both, as in cronie; Debian's cron drops one",
            ),
            (
                command.may_go_to_background(),
                "&",
                "a run lasts until what is in the background ends; start a daemon with setsid -f",
            ),
        ];
        for (_, setting, reason) in differences.into_iter().filter(|(applies, ..)| *applies) {
            plan.note(place, setting, reason);
        }
    }
}

fn add_all(entries: &[Entry], setup: &ImportOptions, plan: &mut Plan) {
    let name = |entry: &Entry| format!("{}{}", setup.prefix, entry.command.name());
    let types = disambiguate(
        entries.iter().map(|entry| (name(entry), entry.command.environment())).collect(),
    );
    let when = |entry: &Entry| format!("{} {}", entry.cron, entry.zone.unwrap_or_default());
    let ids = disambiguate(types.iter().cloned().zip(entries.iter().map(when)).collect());

    let mut seen = HashMap::new();
    for ((entry, task_type), id) in entries.iter().zip(types).zip(ids) {
        let Entry { place, cron, zone, jitter, command, .. } = entry;
        if cron.eq_ignore_ascii_case("@reboot") {
            plan.skip(place, "@reboot", "start it from the machine's service manager");
            continue;
        }
        if let Some(first) = seen.insert(id.clone(), place) {
            plan.skip(place, "job", &format!("it repeats {first}"));
            continue;
        }
        entry.note_differences(setup, plan);
        // Cron neither retries a job nor catches up on missed times.
        let options = Options {
            misfire: Some(Misfire::Skip),
            max_attempts: Some(1),
            failover: Some(false),
            jitter: jitter.map(DurationText),
            ..Options::default()
        };
        let draft = Draft {
            zone: zone.map(str::to_owned),
            options,
            handler: Some(command.handler()),
            is_disabled: is_beyond_crontab(cron),
            ..Draft::new(id.clone(), task_type, Timing::Cron(cron.clone()))
        };
        plan.add(place, draft, setup);
        if plan.jobs.last().is_some_and(|job| job.id == id) {
            let readable = format!("{}{}", setup.prefix, command.program_name());
            plan.readable_ids.insert(id, ReadableId::Shared(readable));
        }
    }
}

//! Names the tasks, types and mutexes of Quartz's jobs.

use std::collections::{HashMap, HashSet};

use taskbell_backends::store::admin::{QuartzJob, QuartzKey, QuartzRows, QuartzTrigger};
use taskbell_core::limits::{ID_CHARS, MUTEX_CHARS, truncate};
use taskbell_core::name::{Name, digest};

const DEFAULT_GROUP: &str = "DEFAULT";
/// The room to leave for a digest, and for the hour that one of a trigger's tasks may add.
const SUFFIX_CHARS: usize = 16;

pub struct Ids<'a> {
    prefix: &'a str,
    job_names: HashMap<&'a QuartzKey, String>,
    /// The names that several jobs or several triggers have, if letter case is ignored.
    shared_jobs: HashSet<Name>,
    shared_triggers: HashSet<Name>,
    shared_classes: HashSet<Name>,
}

/// A key as Quartz prints it, but without the default group.
pub fn key_text(key: &QuartzKey) -> String {
    in_group(&key.group, &key.name)
}

fn in_group(group: &str, name: &str) -> String {
    if group == DEFAULT_GROUP { name.into() } else { format!("{group}.{name}") }
}

/// If Quartz made up `name`, as it does for a key that has none, returns enough of it to be unique.
fn generated_part(name: &str) -> Option<&str> {
    let is_hex = name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let has_shape = name.split('-').map(str::len).eq([12, 8, 4, 4, 4, 12]);
    name.rsplit('-').next().filter(|_| is_hex && has_shape)
}

fn simple_name(class: &str) -> &str {
    class.rsplit(['.', '$']).find(|part| !part.is_empty()).unwrap_or(class)
}

fn job_name(QuartzJob { key, class, .. }: &QuartzJob) -> String {
    match generated_part(&key.name) {
        Some(part) => in_group(&key.group, &format!("{}-{part}", simple_name(class))),
        None => key_text(key),
    }
}

fn repeated<Text: AsRef<str>>(names: impl IntoIterator<Item = Text>) -> HashSet<Name> {
    let mut seen = HashSet::new();
    let names = names.into_iter().map(|name| Name::fold(name.as_ref()));
    names.filter(|name| !seen.insert(name.clone())).collect()
}

impl<'a> Ids<'a> {
    pub fn of(rows: &'a QuartzRows, prefix: &'a str) -> Self {
        let job_names: HashMap<_, _> =
            rows.jobs.iter().map(|job| (&job.key, job_name(job))).collect();
        let classes: HashSet<_> = rows.jobs.iter().map(|job| job.class.as_str()).collect();
        let mut ids = Self {
            prefix,
            shared_jobs: repeated(job_names.values()),
            shared_triggers: HashSet::new(),
            shared_classes: repeated(classes.into_iter().map(simple_name)),
            job_names,
        };
        ids.shared_triggers = repeated(rows.triggers.iter().map(|it| ids.trigger_name(it)));
        ids
    }

    /// The job's name and then the trigger's, unless they are the same. It does not depend on the
    /// job's other triggers, which come and go.
    fn trigger_name(&self, QuartzTrigger { key, job, .. }: &QuartzTrigger) -> String {
        let name = generated_part(&key.name).unwrap_or(&key.name);
        let own = if key.group == job.group { name.into() } else { in_group(&key.group, name) };
        let job_name = self.job_names.get(job).map_or("", String::as_str);
        if own == job.name { job_name.into() } else { format!("{job_name}:{own}") }
    }

    /// Adds the prefix, and a digest of `key` if the name is shared or too long.
    fn unique(&self, name: &str, key: &QuartzKey, shared: &HashSet<Name>, chars: usize) -> String {
        let id = format!("{}{}", self.prefix, name.trim_end());
        let short = truncate(&id, chars - SUFFIX_CHARS);
        match short.len() < id.len() || shared.contains(&Name::fold(name)) {
            true => format!("{short}-{:.10}", digest(&[&key.group, &key.name])),
            false => id,
        }
    }

    pub fn of_trigger(&self, trigger: &QuartzTrigger) -> String {
        self.unique(&self.trigger_name(trigger), &trigger.key, &self.shared_triggers, ID_CHARS)
    }

    pub fn of_job(&self, job: &QuartzJob) -> String {
        self.unique(&self.job_names[&job.key], &job.key, &self.shared_jobs, ID_CHARS)
    }

    pub fn mutex(&self, job: &QuartzJob) -> String {
        self.unique(&self.job_names[&job.key], &job.key, &self.shared_jobs, MUTEX_CHARS)
    }

    /// The class's name, with its package only if another class has the same name.
    pub fn task_type(&self, job: &QuartzJob) -> String {
        let name = simple_name(&job.class);
        if self.shared_classes.contains(&Name::fold(name)) { &job.class } else { name }.into()
    }
}

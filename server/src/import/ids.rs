//! Gives tasks the ids that people know their jobs by.
//!
//! A job first has a generated id, which depends on nothing but the job and is the one that 0.1.0
//! gave it. It keeps that id if an earlier import used it, or if its name is not its own.

use std::collections::{BTreeSet, HashMap, HashSet};

use taskbell_core::limits::MUTEX_CHARS;
use taskbell_core::name::Name;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::options::Options;

use super::{Job, Note, Plan, Timing};

/// The id that a job should have instead of its generated one.
#[derive(Clone, Debug)]
pub enum ReadableId {
    /// No other job can have it.
    Unique(String),
    /// A program's name, which other jobs and tasks may have too.
    Shared(String),
}

/// What the app holds before the import.
#[derive(Default)]
pub struct Earlier {
    /// The generated ids that a task has, or had until someone deleted it.
    pub used: HashSet<String>,
    /// The other tasks that came from this source.
    pub imported: HashSet<String>,
    /// The tasks that have one of the plan's `shared_ids`.
    pub tasks: HashMap<String, Definition>,
}

impl Plan {
    pub fn shared_ids(&self) -> BTreeSet<&str> {
        let shared = self.readable_ids.values().filter_map(|id| match id {
            ReadableId::Shared(id) => Some(id.as_str()),
            ReadableId::Unique(_) => None,
        });
        shared.collect()
    }

    pub fn use_readable_ids(&mut self, earlier: &Earlier) {
        let mut renamed = HashMap::new();
        let mut sharers = HashMap::<_, Vec<_>>::new();
        for (generated, readable) in &self.readable_ids {
            match readable {
                ReadableId::Unique(id) => renamed.extend([(generated.clone(), id.clone())]),
                ReadableId::Shared(id) => {
                    let job = self.jobs.iter().find(|job| job.id == *generated);
                    sharers.entry(id).or_default().extend(job);
                }
            }
        }
        for (id, jobs) in sharers {
            renamed.extend(owner(id, &jobs, earlier).map(|job| (job.id.clone(), id.clone())));
        }
        // An id may also name a mutex.
        renamed
            .retain(|old, new| !earlier.used.contains(old) && new.chars().count() <= MUTEX_CHARS);
        let rename = |id: &mut String| {
            if let Some(new) = renamed.get(id) {
                id.clone_from(new);
            }
        };
        for Job { id, definition, timing, .. } in &mut self.jobs {
            rename(id);
            definition.mutex.iter_mut().for_each(rename);
            if let Timing::After(parent) = timing {
                rename(parent);
                let options = definition.options.as_deref().map(Options::parse);
                let options = options.and_then(Result::ok).unwrap_or_default();
                let after = Some(vec![parent.clone()]);
                definition.options = Options { after, ..options }.to_json();
            }
        }
    }

    /// Call it once the ids are final.
    pub fn note_absent_parents(&mut self) {
        let ids: HashSet<_> = self.jobs.iter().map(|job| &job.id).collect();
        for job in &self.jobs {
            if let Timing::After(parent) = &job.timing
                && !ids.contains(parent)
            {
                let reason = format!("waits for {parent}, not in this import");
                self.notes.push(Note::new(&job.id, "child_jobid", reason));
            }
        }
    }
}

/// Which of the `jobs` that want `id` gets it. A task's type tells which command it was made from.
fn owner<'a>(id: &str, jobs: &[&'a Job], earlier: &Earlier) -> Option<&'a Job> {
    let only = Some(jobs).filter(|jobs| jobs.len() == 1).map(|jobs| jobs[0]);
    let Some(task) = earlier.tasks.get(id) else { return only };
    let task_type = Name::fold(&task.task_type);
    let alike = jobs.iter().filter(|job| Name::fold(&job.definition.task_type) == task_type);
    let alike = alike.filter(|job| !earlier.used.contains(&job.id));
    let closest = alike.min_by_key(|job| job.definition.cron != task.cron);
    closest.copied().or(only.filter(|_| earlier.imported.contains(id)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::crontab::{self, Owner};
    use crate::import::setup;

    fn plan(text: &str) -> Plan {
        crontab::read(text, Owner::Worker, &setup())
    }

    /// Returns the ids, with `*` for one that stays generated.
    fn ids(text: &str, earlier: &Earlier) -> String {
        let mut plan = plan(text);
        plan.use_readable_ids(earlier);
        let ids = plan.jobs.iter().map(|job| if job.id.contains('-') { "*" } else { &job.id });
        ids.collect::<Vec<_>>().join(" ")
    }

    /// An app with the task `dump`, made from `line`.
    fn with_dump(line: &str, is_imported: bool) -> Earlier {
        let task = plan(line).jobs.remove(0).definition;
        let imported = is_imported.then(|| "dump".to_owned()).into_iter().collect();
        Earlier { tasks: [("dump".into(), task)].into(), imported, ..Earlier::default() }
    }

    #[test]
    fn a_line_gets_its_programs_name_unless_another_has_it() {
        let text = "@daily dump a\n@daily dump b\n@daily /opt/Report.sh";
        assert_eq!(ids(text, &Earlier::default()), "* * report");
        assert_eq!(ids("@daily dump a", &with_dump("@daily dump b", false)), "*");
    }

    #[test]
    fn a_line_keeps_the_id_of_an_earlier_import() {
        let earlier = with_dump("@daily dump b", true);
        assert_eq!(ids("@daily dump a\n@hourly dump b", &earlier), "* dump");
        assert_eq!(ids("@hourly dump b\n@daily dump b", &earlier), "* dump");
        assert_eq!(ids("@daily dump edited", &earlier), "dump");
        assert_eq!(ids("@daily dump b", &with_dump("@daily dump b", false)), "dump");

        let used = [plan("@daily dump").jobs.remove(0).id].into();
        assert_eq!(ids("@daily dump", &Earlier { used, ..Earlier::default() }), "*");
    }
}

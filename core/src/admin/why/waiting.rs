//! What a task with no open round is waiting for.

use jiff::Timestamp;

use super::{OVERDUE_AFTER, Reason, Situation, Why, because, invalid};
use crate::run::Origin;
use crate::{rules, say, time};

impl Situation {
    pub(super) fn before_its_round(&self) -> Why {
        let at = self.snapshot.at;
        let route = self.task.placement().ok().map(|placement| placement.route);
        let lack = route.as_ref().and_then(|route| self.lack_of_workers(route));
        if !self.requests.is_empty() {
            return lack.unwrap_or_else(|| self.extra_round());
        }
        if let Some(why) = self.parent().or(lack) {
            return why;
        }
        let is_due = self.task.next_time(at.column_zone).is_some_and(|due| due <= at.now);
        if is_due && let Some(why) = self.earlier_ordered_task().or_else(|| self.limit()) {
            return why;
        }
        // No server could act on a past time before it was set, or before a pause ended.
        let waited =
            |due: Timestamp| time::between(due.max(self.changed_at.unwrap_or(due)), at.now);
        match self.task.next_time(at.column_zone) {
            Some(due) if waited(due) > OVERDUE_AFTER => route
                .and_then(|route| self.lack_of_slots(&route))
                .unwrap_or_else(|| self.overdue(due)),
            Some(due) if due > at.now => self.next_round(due),
            None if self.task.progress.next_trigger_time.is_some() && !self.task.has_parents() => {
                because(
                    Reason::Scheduled,
                    say!("Its time is in the year 9999, so it runs only manually."),
                )
            }
            _ => because(
                Reason::Starting,
                say!("It waits for a server to check it, which takes a moment if one is running."),
            ),
        }
    }

    fn extra_round(&self) -> Why {
        // Only a manual run can be judged overdue, since reruns and backfills have planned times in
        // the past. It may have had to wait for the last round to end.
        let manual = self.requests.iter().find(|request| request.origin == Origin::Manual);
        let last_ended = self.history.first().map(|entry| entry.ended_at).unwrap_or_default();
        match manual.map(|request| request.scheduled_at.max(last_ended)) {
            Some(due) if time::between(due, self.snapshot.at.now) > OVERDUE_AFTER => {
                self.overdue(due)
            }
            _ => because(
                Reason::Starting,
                say!("An extra round was asked for, and waits for a server to open it."),
            ),
        }
    }

    /// Describes the next round. It may not be at `due`, because a server finds out only then that
    /// the day is off or the task has ended.
    fn next_round(&self, due: Timestamp) -> Why {
        let calendars = self
            .snapshot
            .calendars
            .clone()
            .into_iter()
            .filter_map(|(name, calendar)| Some((name, calendar?)));
        let next =
            match rules::upcoming(&self.task, &Vec::from_iter(calendars), self.snapshot.at, 1) {
                Err(fault) => return invalid(&fault.to_string()),
                Ok(times) => times.first().copied().or(self.task.has_parents().then_some(due)),
            };
        match next {
            Some(due) => because(
                Reason::Scheduled,
                say!("Its next round is due in {time}.", time = self.until(due)),
            ),
            None => because(
                Reason::Done,
                say!("Its `until`, `max_rounds` or calendar leaves it no more rounds."),
            ),
        }
    }
}

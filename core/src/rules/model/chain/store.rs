//! What a store does for a chain, in memory. A child's round succeeds as soon as it opens.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::json;

use crate::chain::{
    Chain, EndedRound, Member, Parent, Pending, Record, RequiredRound, RoundOutcome,
};
use crate::rules::snapshot::Snapshot;
use crate::rules::{self, Changes, Child, Link, LinkState};
use crate::run::Origin;
use crate::schedule::calendar::Calendar;
use crate::task::TaskRow;
use crate::time::{self, Moment};

pub struct Store {
    pub now: Timestamp,
    members: HashMap<String, Member>,
    /// By child.
    links: HashMap<String, Vec<Link>>,
    records: BTreeMap<(String, Timestamp), Record>,
}

impl Store {
    pub fn new(now: Timestamp) -> Self {
        Self { now, members: HashMap::new(), links: HashMap::new(), records: BTreeMap::new() }
    }

    pub fn add_parent(
        &mut self,
        id: &str,
        cron: &str,
        zone: &str,
        calendar: Option<Calendar>,
        next: Timestamp,
    ) {
        let row =
            TaskRow { cron_string: Some(cron.into()), time_zone_id: Some(zone.into()), ..row(id) };
        self.members.insert(id.into(), Member { row, calendar, ..Member::default() });
        self.set_next(id, next);
    }

    pub fn add_child(&mut self, id: &str, parents: Vec<String>) {
        let mut row = TaskRow { options: Some(json!({"after": parents}).to_string()), ..row(id) };
        let mut changes = Changes::default();
        rules::await_parents(&row, &mut changes);
        row.progress = changes.tasks[id].clone();
        let link = |parent: &String| Link {
            parent: parent.clone(),
            state: LinkState::Unmet,
            events: Vec::new(),
            ended_rounds: Vec::new(),
            parent_is_done: false,
        };
        self.links.insert(id.into(), parents.iter().map(link).collect());
        self.members.insert(id.into(), Member { row, parents, ..Member::default() });
    }

    pub fn set_next(&mut self, id: &str, next: Timestamp) {
        self.member(id).row.progress.next_trigger_time = Some(time::to_column(next, Offset::UTC));
    }

    pub fn set_backfill(&mut self, id: &str, times: &[Timestamp]) {
        self.member(id).backfills = times.iter().map(|time| *time..=*time).collect();
    }

    /// Returns the round's number, unless it was skipped.
    pub fn end_round(
        &mut self,
        id: &str,
        scheduled_at: Timestamp,
        origin: Origin,
        outcome: RoundOutcome,
    ) -> Option<u32> {
        let progress = &mut self.member(id).row.progress;
        let round = (outcome != RoundOutcome::Skipped).then_some(progress.round as u32);
        progress.round += i64::from(round.is_some());
        let new = Record { scheduled_at, is_manual: origin == Origin::Manual, ..Record::default() };
        let record = self.records.entry((id.into(), scheduled_at)).or_insert(new);
        record.pending.take_if(|pending| *pending == Pending::Open);
        record.round = round;
        record.outcome = Some(outcome);
        for link in self.links.values_mut().flatten().filter(|link| link.parent == id) {
            link.ended_rounds
                .push(EndedRound { scheduled_at, is_backfill: origin == Origin::Backfill });
        }
        round
    }

    /// The planned time and the parents of the round that it opens.
    pub fn trigger(&mut self, id: &str, has_runs: bool) -> Option<(Timestamp, Vec<Parent>)> {
        let at = Moment { now: self.now, column_zone: Offset::UTC };
        let own = self.records.iter().filter(|((task, _), _)| task == id).map(|(_, it)| *it);
        let ready: Vec<_> = own.filter(|it| it.pending == Some(Pending::Ready)).collect();
        let mut members = self.members.clone();
        for (child, links) in &self.links {
            let mut ended_rounds = links.iter().flat_map(|link| &link.ended_rounds);
            members.get_mut(child)?.has_unread_backfill = ended_rounds.any(|it| it.is_backfill);
        }
        let mut chain = Chain::new(members, at);
        let task = &self.members[id].row;
        let (triggered, changes) = loop {
            let child =
                Child { task, links: &self.links[id], ready: &ready, chain: &chain, has_runs };
            let mut changes = Changes::default();
            let triggered = rules::trigger(&child, "round", &Snapshot::at(at), &mut changes);
            let missing = chain.records.take_missing();
            if missing.is_empty() {
                break (triggered, changes);
            }
            for (id, [from, to]) in missing {
                for (_, record) in self.records.range((id.clone(), from)..=(id.clone(), to)) {
                    chain.records.add(&id, *record);
                }
            }
        };
        self.links.get_mut(id)?.iter_mut().for_each(|link| link.ended_rounds.clear());
        for end in changes.round_ends {
            self.end_round(id, end.scheduled_at, end.origin, end.outcome);
        }
        for record in triggered.records {
            // As though the next check came long after this one.
            let record = Record { changed_at: Timestamp::UNIX_EPOCH, ..record };
            self.records.insert((id.into(), record.scheduled_at), record);
        }
        let run = changes.new_runs.first()?;
        self.end_round(id, run.scheduled_at, run.origin, RoundOutcome::Succeeded);
        Some((run.scheduled_at, triggered.opened?.iter().map(RequiredRound::to_parent).collect()))
    }

    fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).unwrap()
    }
}

fn row(id: &str) -> TaskRow {
    TaskRow { id: id.into(), task_type: "job".into(), ..TaskRow::default() }
}

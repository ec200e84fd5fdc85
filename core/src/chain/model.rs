//! Seeded random weeks in the life of a chain, held against the pairing rule worked out by brute force.

mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use fastrand::Rng;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use self::store::Store;
use super::{Parent, RoundOutcome};
use crate::run::Origin;
use crate::schedule::calendar::Calendar;
use crate::schedule::recurrence::Recurrence;

const WALKS: u64 = 40;
const DAYS: i64 = 9;

/// Each with whether it has a calendar, and a rank that is lower if it fires less often.
const SCHEDULES: [(&str, &str, bool, u8); 11] = [
    ("0 3 * * SAT", "UTC", false, 0),
    ("0 1 * * *", "Asia/Shanghai", true, 1),
    ("0 23 * * *", "Europe/Berlin", true, 1),
    ("0 2 * * MON-FRI", "Europe/Berlin", false, 2),
    ("0 1 * * *", "Europe/Berlin", false, 3),
    // The clocks skip this time in spring, and show it twice in autumn.
    ("30 2 * * *", "Europe/Berlin", false, 3),
    ("0 23 * * *", "America/New_York", false, 3),
    // Half way between two of those at 01:00.
    ("0 13 * * *", "Europe/Berlin", false, 3),
    ("@every 24h", "UTC", false, 3),
    ("0,5 4 * * *", "UTC", false, 4),
    ("0 */6 * * *", "Europe/Berlin", false, 5),
];

struct ModelParent {
    id: String,
    rank: u8,
    times: Vec<Timestamp>,
    /// The index of its next time.
    next: usize,
    /// By planned time, the last round if that succeeded.
    results: BTreeMap<Timestamp, Option<u32>>,
    by_hand: BTreeMap<Timestamp, u32>,
}

impl ModelParent {
    fn nearest(&self, time: Timestamp) -> Timestamp {
        *self.times.iter().min_by_key(|it| it.duration_since(time).abs()).unwrap()
    }

    fn success(&self, time: Timestamp) -> Option<u32> {
        let next = *self.times.iter().find(|it| **it > time)?;
        let by_hand = self.by_hand.range(time..next).next().map(|(_, round)| *round);
        self.results.get(&time).copied().flatten().or(by_hand)
    }
}

struct Model {
    rng: Rng,
    store: Store,
    parents: Vec<ModelParent>,
    /// How often the child is to have run for each time.
    expected: BTreeMap<Timestamp, u32>,
    /// How often the child and the grandchild have.
    runs: [BTreeMap<Timestamp, u32>; 2],
    seen: BTreeSet<&'static str>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let start = rng.choice(["2030-03-26T12:07Z", "2030-10-22T12:07Z"]).unwrap();
        let start: Timestamp = start.parse().unwrap();
        let holidays = ["2030-03-28", "2030-10-24"].map(|day| day.parse().unwrap());
        let calendar = Calendar::new().days_off(holidays);
        let (mut store, mut parents) = (Store::new(start), Vec::new());
        for id in (0..rng.usize(1..=3)).map(|number| format!("p{number}")) {
            let (cron, zone_id, has_calendar, rank) = rng.choice(SCHEDULES).unwrap();
            let zone = TimeZone::get(zone_id).unwrap();
            let recurrence = Recurrence::parse(cron, zone.clone()).unwrap();
            let next = |time: &Timestamp| recurrence.next_after(start - days(30), *time);
            let all = successors(next(&(start - days(30))), next);
            let is_worked = |it: &Timestamp| {
                !has_calendar || calendar.is_working_day(zone.to_datetime(*it).date())
            };
            let times: Vec<_> =
                all.take_while(|it| *it < start + days(40)).filter(is_worked).collect();
            let next = times.partition_point(|time| *time <= start);
            store.add_parent(
                &id,
                cron,
                zone_id,
                has_calendar.then(|| calendar.clone()),
                times[next],
            );
            let (results, by_hand) = Default::default();
            parents.push(ModelParent { id, rank, times, next, results, by_hand });
        }
        store.add_child("child", parents.iter().map(|it| it.id.clone()).collect());
        store.add_child("grandchild", vec!["child".into()]);
        let (expected, runs, seen) = Default::default();
        Self { rng, store, parents, expected, runs, seen }
    }

    fn periods(&self) -> Vec<Timestamp> {
        let lead = self.parents.iter().min_by_key(|parent| parent.rank).unwrap();
        lead.times.iter().copied().filter(|time| *time <= self.store.now).collect()
    }

    /// The parents' rounds, if all have succeeded.
    fn rounds_for(&self, period: Timestamp) -> Option<Vec<Parent>> {
        let round = |parent: &ModelParent| {
            let time = parent.nearest(period);
            Some(Parent::new(parent.id.clone(), Some(parent.success(time)?), Some(time)))
        };
        self.parents.iter().map(round).collect()
    }

    fn end(&mut self, parent: usize, time: Timestamp, origin: Origin, outcome: RoundOutcome) {
        let round = self.store.end_round(&self.parents[parent].id, time, origin, outcome);
        self.parents[parent]
            .results
            .insert(time, round.filter(|_| outcome == RoundOutcome::Succeeded));
        self.seen.insert(outcome.as_str());
    }

    /// Each parent may be late, fail or miss its round.
    fn pass_time(&mut self) {
        self.store.now +=
            SignedDuration::from_mins(self.rng.i64(1..600)) + SignedDuration::from_millis(1);
        for at in 0..self.parents.len() {
            while self.parents[at].times[self.parents[at].next] <= self.store.now
                && self.rng.u8(..8) > 0
            {
                let parent = &mut self.parents[at];
                let time = parent.times[parent.next];
                parent.next += 1;
                self.store.set_next(&parent.id, parent.times[parent.next]);
                let outcome = match self.rng.u8(..10) {
                    0 => RoundOutcome::Failed,
                    1 => RoundOutcome::Skipped,
                    _ => RoundOutcome::Succeeded,
                };
                self.end(at, time, Origin::Schedule, outcome);
            }
        }
    }

    fn rerun(&mut self) {
        let at = self.rng.usize(..self.parents.len());
        let failed = self.parents[at].results.iter().filter(|(_, round)| round.is_none());
        if let Some(time) = self.rng.choice(Vec::from_iter(failed.map(|(time, _)| *time))) {
            self.end(at, time, Origin::Rerun, RoundOutcome::Succeeded);
        }
    }

    fn run_manually(&mut self) {
        self.settle();
        self.store.now += SignedDuration::from_millis(1);
        let (now, is_alone) = (self.store.now, self.parents.len() == 1);
        let at = self.rng.usize(..self.parents.len());
        let parent = &mut self.parents[at];
        let latest = parent.times[parent.times.partition_point(|time| *time <= now) - 1];
        let was_due = parent.results.contains_key(&latest) || parent.times[parent.next] <= latest;
        let stands_in = parent.success(latest).is_none() && (was_due || !is_alone);
        if !stands_in && is_alone {
            self.expected.insert(now, 1);
            self.seen.insert("planned_for_now");
        }
        self.seen.extend(stands_in.then_some("stand_in"));
        let round = self.store.end_round(&parent.id, now, Origin::Manual, RoundOutcome::Succeeded);
        if stands_in || !is_alone || was_due {
            parent.by_hand.insert(now, round.unwrap());
        }
        self.settle();
    }

    /// Of some days and some parents, whose rounds end in any order.
    fn backfill(&mut self) {
        self.settle();
        let from = self.store.now - SignedDuration::from_hours(self.rng.i64(24..240));
        let until = from + days(3);
        let mut left: Vec<Vec<Timestamp>> = Vec::new();
        for parent in &self.parents {
            let past = parent.times[..parent.next].iter().copied().rev();
            let is_asked = self.rng.u8(..4) > 0;
            left.push(past.filter(|time| is_asked && (from..=until).contains(time)).collect());
        }
        let is_touched = |period: &Timestamp| {
            self.parents.iter().zip(&left).any(|(it, times)| times.contains(&it.nearest(*period)))
        };
        let touched: Vec<_> = self.periods().into_iter().filter(is_touched).collect();
        loop {
            for (parent, times) in self.parents.iter().zip(&left) {
                self.store.set_backfill(&parent.id, times);
            }
            self.step();
            let busy = (0..left.len()).filter(|at| !left[*at].is_empty());
            let Some(at) = self.rng.choice(Vec::from_iter(busy)) else { break };
            let time = left[at].pop().unwrap();
            self.end(at, time, Origin::Backfill, RoundOutcome::Succeeded);
        }
        for period in touched {
            if self.rounds_for(period).is_some() {
                let times = self.expected.entry(period).or_default();
                self.seen.insert(if *times > 0 { "again" } else { "backfilled" });
                *times += 1;
            }
        }
        self.settle();
    }

    /// A server looks at both tasks, and either may be busy. Says whether a round opened.
    fn step(&mut self) -> bool {
        let is_busy = [self.rng.u8(..3) == 0, self.rng.u8(..3) == 0];
        self.step_with(is_busy)
    }

    fn step_with(&mut self, is_busy: [bool; 2]) -> bool {
        let mut has_opened = false;
        for (at, id) in ["child", "grandchild"].into_iter().enumerate() {
            let Some((time, parents)) = self.store.trigger(id, is_busy[at]) else { continue };
            has_opened = true;
            *self.runs[at].entry(time).or_default() += 1;
            if at == 0 && self.periods().contains(&time) {
                assert_eq!(Some(parents), self.rounds_for(time), "for {time}");
            } else {
                assert_eq!(parents[0].scheduled_at, Some(time));
            }
        }
        has_opened
    }

    fn settle(&mut self) {
        // The first step may only find a backfilled period ready, which then waits a moment.
        self.step_with([false; 2]);
        while self.step_with([false; 2]) {}
        for period in self.periods() {
            if self.rounds_for(period).is_some() {
                self.expected.entry(period).or_insert(1);
            }
        }
        assert_eq!(self.runs[0], self.expected, "the child's rounds");
        assert_eq!(self.runs[1], self.expected, "the grandchild's rounds");
    }
}

fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

#[test]
fn a_child_runs_once_for_each_period_after_the_rounds_that_belong_to_it() {
    let mut seen = BTreeSet::new();
    for seed in 0..WALKS {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        let end = model.store.now + days(DAYS);
        while model.store.now < end {
            match model.rng.u8(..30) {
                0 | 1 => model.rerun(),
                2 | 3 => model.run_manually(),
                4 => model.backfill(),
                5..=14 => _ = model.step(),
                _ => model.pass_time(),
            }
        }
        model.settle();
        seen.append(&mut model.seen);
    }
    let expected = "succeeded failed skipped stand_in planned_for_now backfilled again";
    assert_eq!(seen, expected.split(' ').collect());
}

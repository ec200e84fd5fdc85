//! Model test: random days in the life of a chain, checked against a brute-force pairing of rounds.

mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use self::store::Store;
use crate::chain::{Parent, RoundOutcome};
use crate::property;
use crate::run::Origin;
use crate::schedule::calendar::Calendar;
use crate::schedule::recurrence::Recurrence;

const CASES: u32 = 70;
const MAX_ACTIONS: usize = 200;
const MAX_PARENTS: usize = 3;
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

/// Whether the child and the grandchild still have runs when a server checks them.
type Busy = [bool; 2];

#[derive(Clone, Debug)]
enum Action {
    Trigger(Busy),
    /// `rounds` has, for each parent, how its due rounds end. Those beyond the list are late.
    PassTime {
        minutes: i64,
        rounds: [Vec<RoundOutcome>; MAX_PARENTS],
    },
    Rerun {
        parent: Index,
        round: Index,
    },
    RunManually {
        parent: Index,
    },
    /// `turns` is repeated until all is done. Each says which parent ends its next round.
    Backfill {
        hours_ago: i64,
        parents: [bool; MAX_PARENTS],
        turns: Vec<(Busy, Index)>,
    },
}

fn any_action() -> impl Strategy<Value = Action> {
    let busy = || [weighted(1.0 / 3.0); 2];
    let rounds = || {
        let outcome = prop_oneof![
            8 => Just(RoundOutcome::Succeeded),
            1 => Just(RoundOutcome::Failed),
            1 => Just(RoundOutcome::Skipped),
        ];
        vec(outcome, 0..8)
    };
    let turns = vec((busy(), any::<Index>()), 1..20);
    prop_oneof![
        10 => busy().prop_map(Action::Trigger),
        15 => (1..600i64, [rounds(), rounds(), rounds()])
            .prop_map(|(minutes, rounds)| Action::PassTime { minutes, rounds }),
        2 => any::<(Index, Index)>().prop_map(|(parent, round)| Action::Rerun { parent, round }),
        2 => any::<Index>().prop_map(|parent| Action::RunManually { parent }),
        1 => (24..240i64, [weighted(0.75); MAX_PARENTS], turns)
            .prop_map(|(hours_ago, parents, turns)| Action::Backfill { hours_ago, parents, turns }),
    ]
}

struct ModelParent {
    id: String,
    rank: u8,
    times: Vec<Timestamp>,
    /// The index of its next time.
    next: usize,
    /// By planned time, the last round if that succeeded.
    results: BTreeMap<Timestamp, Option<u32>>,
    manual_rounds: BTreeMap<Timestamp, u32>,
}

impl ModelParent {
    fn nearest(&self, time: Timestamp) -> Timestamp {
        *self.times.iter().min_by_key(|it| it.duration_since(time).abs()).unwrap()
    }

    fn success(&self, time: Timestamp) -> Option<u32> {
        let next = *self.times.iter().find(|it| **it > time)?;
        let manual_rounds = self.manual_rounds.range(time..next).next().map(|(_, round)| *round);
        self.results.get(&time).copied().flatten().or(manual_rounds)
    }
}

struct Model {
    store: Store,
    parents: Vec<ModelParent>,
    /// How often the child is to have run for each time.
    expected: BTreeMap<Timestamp, u32>,
    /// How often the child and the grandchild have.
    runs: [BTreeMap<Timestamp, u32>; 2],
    reached: BTreeSet<&'static str>,
}

impl Model {
    /// `schedules` has an index into [`SCHEDULES`] for each parent.
    fn new(start: &str, schedules: &[usize]) -> Self {
        let start: Timestamp = start.parse().unwrap();
        let holidays = ["2030-03-28", "2030-10-24"].map(|day| day.parse().unwrap());
        let calendar = Calendar::new().days_off(holidays);
        let mut store = Store::new(start);
        let mut parents = Vec::new();
        for (number, schedule) in schedules.iter().enumerate() {
            let id = format!("p{number}");
            let (cron, zone_id, has_calendar, rank) = SCHEDULES[*schedule];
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
            parents.push(ModelParent {
                id,
                rank,
                times,
                next,
                results: BTreeMap::new(),
                manual_rounds: BTreeMap::new(),
            });
        }
        store.add_child("child", parents.iter().map(|it| it.id.clone()).collect());
        store.add_child("grandchild", vec!["child".into()]);
        Self {
            store,
            parents,
            expected: BTreeMap::new(),
            runs: Default::default(),
            reached: BTreeSet::new(),
        }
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
        self.reached.insert(outcome.as_str());
    }

    /// Each parent may be late, fail or miss its round.
    fn pass_time(&mut self, minutes: i64, rounds: &[Vec<RoundOutcome>]) {
        self.store.now += SignedDuration::from_mins(minutes) + SignedDuration::from_millis(1);
        for (at, outcomes) in rounds.iter().enumerate().take(self.parents.len()) {
            for &outcome in outcomes {
                let parent = &mut self.parents[at];
                let time = parent.times[parent.next];
                if time > self.store.now {
                    break;
                }
                parent.next += 1;
                self.store.set_next(&parent.id, parent.times[parent.next]);

                self.end(at, time, Origin::Schedule, outcome);
            }
        }
    }

    fn rerun(&mut self, parent: Index, round: Index) {
        let at = parent.index(self.parents.len());
        let failed = self.parents[at].results.iter().filter(|(_, round)| round.is_none());
        if let Some(time) = pick(round, failed.map(|(time, _)| *time)) {
            self.end(at, time, Origin::Rerun, RoundOutcome::Succeeded);
        }
    }

    fn run_manually(&mut self, parent: Index) {
        self.settle();
        self.store.now += SignedDuration::from_millis(1);
        let now = self.store.now;
        let is_alone = self.parents.len() == 1;
        let at = parent.index(self.parents.len());
        let parent = &mut self.parents[at];
        let latest = parent.times[parent.times.partition_point(|time| *time <= now) - 1];
        let was_due = parent.results.contains_key(&latest) || parent.times[parent.next] <= latest;
        let substitutes = parent.success(latest).is_none() && (was_due || !is_alone);
        if !substitutes && is_alone {
            self.expected.insert(now, 1);
            self.reached.insert("planned_for_now");
        }
        self.reached.extend(substitutes.then_some("substitute"));
        let round = self.store.end_round(&parent.id, now, Origin::Manual, RoundOutcome::Succeeded);
        if substitutes || !is_alone || was_due {
            parent.manual_rounds.insert(now, round.unwrap());
        }
        self.settle();
    }

    /// Backfills three days of some parents, whose rounds end in any order.
    fn backfill(&mut self, hours_ago: i64, parents: &[bool], turns: &[(Busy, Index)]) {
        self.settle();
        let from = self.store.now - SignedDuration::from_hours(hours_ago);
        let until = from + days(3);
        let mut left: Vec<Vec<Timestamp>> = Vec::new();
        for (parent, &is_asked) in self.parents.iter().zip(parents) {
            let past = parent.times[..parent.next].iter().copied().rev();

            left.push(past.filter(|time| is_asked && (from..=until).contains(time)).collect());
        }
        let is_touched = |period: &Timestamp| {
            self.parents.iter().zip(&left).any(|(it, times)| times.contains(&it.nearest(*period)))
        };
        let touched: Vec<_> = self.periods().into_iter().filter(is_touched).collect();
        for &(is_busy, turn) in turns.iter().cycle() {
            for (parent, times) in self.parents.iter().zip(&left) {
                self.store.set_backfill(&parent.id, times);
            }
            self.trigger(is_busy);
            let busy = (0..left.len()).filter(|at| !left[*at].is_empty());
            let Some(at) = pick(turn, busy) else { break };
            let time = left[at].pop().unwrap();
            self.end(at, time, Origin::Backfill, RoundOutcome::Succeeded);
        }
        for period in touched {
            if self.rounds_for(period).is_some() {
                let times = self.expected.entry(period).or_default();
                self.reached.insert(if *times > 0 { "again" } else { "backfilled" });
                *times += 1;
            }
        }
        self.settle();
    }

    /// A server checks the child and the grandchild. Returns whether a round opened.
    fn trigger(&mut self, is_busy: [bool; 2]) -> bool {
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
        self.trigger([false; 2]);
        while self.trigger([false; 2]) {}
        for period in self.periods() {
            if self.rounds_for(period).is_some() {
                self.expected.entry(period).or_insert(1);
            }
        }
        assert_eq!(self.runs[0], self.expected, "the child's rounds");
        assert_eq!(self.runs[1], self.expected, "the grandchild's rounds");
    }
}

fn pick<T: Copy>(index: Index, items: impl Iterator<Item = T>) -> Option<T> {
    let items: Vec<_> = items.collect();
    (!items.is_empty()).then(|| *index.get(&items))
}

fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

#[test]
fn a_child_runs_once_for_each_period_after_the_rounds_that_belong_to_it() {
    // A few days before the clocks change in Europe.
    let start = select(&["2030-03-26T12:07Z", "2030-10-22T12:07Z"][..]);
    let case = (start, vec(0..SCHEDULES.len(), 1..=MAX_PARENTS), vec(any_action(), 0..MAX_ACTIONS));
    let reached = property::check(CASES, case, |(start, schedules, actions)| {
        let mut model = Model::new(start, &schedules);
        let end = model.store.now + days(DAYS);
        for action in actions {
            if model.store.now >= end {
                break;
            }
            match action {
                Action::Trigger(is_busy) => {
                    model.trigger(is_busy);
                }
                Action::PassTime { minutes, rounds } => model.pass_time(minutes, &rounds),
                Action::Rerun { parent, round } => model.rerun(parent, round),
                Action::RunManually { parent } => model.run_manually(parent),
                Action::Backfill { hours_ago, parents, turns } => {
                    model.backfill(hours_ago, &parents, &turns)
                }
            }
        }
        model.settle();
        model.reached
    });
    property::assert_reached_exactly(
        reached,
        "succeeded failed skipped substitute planned_for_now backfilled again",
    );
}

//! Seeded walks of edits to a schedule, in any state and by either route. What a definition asks
//! for is worked out here by arithmetic, and not by the rules.

mod definition;

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::SignedDuration;
use jiff::civil::Date;

use self::definition::{Definition, Repeat};
use super::polling::App;
use super::*;
use crate::schedule::Schedule;
use crate::schedule::calendar::Calendar;

const WALKS: u64 = 150;
const MINUTES: usize = 90;
const HALF_MINUTE: Duration = Duration::from_secs(30);

struct Walk {
    app: App,
    rng: Rng,
    /// Each with the time from which it was in force.
    definitions: Vec<(Timestamp, Definition)>,
    days_off: BTreeSet<Date>,
    /// The time that the user wrote, until it has had its turn.
    users_time: Option<Timestamp>,
    /// Times that are asked for without being slots: the user's, and those of one-shot tasks.
    named: BTreeSet<Timestamp>,
    /// The times that an interval may count from.
    anchors: BTreeSet<Timestamp>,
    checked: usize,
    seen: BTreeSet<&'static str>,
    /// Shown on failure.
    trail: Vec<String>,
}

impl Walk {
    fn new(seed: u64) -> Self {
        let (mut rng, mut table) = (Rng::with_seed(seed), Table::new("", None, ""));
        // So that the day changes in some zones.
        table.at.now = time("23:00:30");
        let definitions = vec![(table.at.now, Definition::any(&mut rng))];
        definitions[0].1.write(&mut table.task);
        let (days_off, named, seen) = Default::default();
        let (anchors, trail) = ([table.at.now].into(), vec![format!("seed {seed}")]);
        let (app, users_time) = (App::unpolled(table), None);
        Self {
            app,
            rng,
            definitions,
            days_off,
            users_time,
            named,
            anchors,
            checked: 0,
            seen,
            trail,
        }
    }

    fn now(&self) -> Timestamp {
        self.app.table.at.now
    }

    fn definition(&self) -> Definition {
        self.definitions.last().unwrap().1
    }

    fn act(&mut self) {
        let (now, progress) = (self.now(), &mut self.app.table.task.progress);
        match self.rng.u8(..40) {
            0..=5 => return self.edit(),
            6 if progress.is_active() => progress.status = status::PAUSED,
            7..=12 if progress.status == status::PAUSED => progress.status = status::WAITING,
            13..=16 => self.app.is_held = self.rng.u8(..6) == 0,
            17..=20 => self.app.has_worker = self.rng.u8(..6) != 0,
            21..=23 => self.app.takes = HALF_MINUTE * self.rng.choice([0, 0, 0, 15]).unwrap(),
            24 | 25 => {
                let day = self.definition().day_of(now);
                if !self.days_off.remove(&day) {
                    self.days_off.insert(day);
                }
                let calendar = Calendar::new().weekend([]).days_off(self.days_off.clone());
                self.app.calendar = Some(calendar);
            }
            26 if progress.is_active() => self.set_time(),
            _ => return,
        }
        let App { is_held, has_worker, takes, table, .. } = &self.app;
        let state = (table.task.progress.status, is_held, has_worker, takes, &self.days_off);
        self.trail.push(format!("{now}: {state:?}"));
    }

    /// Never a slot. Nor is it before the last round or edit, which would ask for a replay.
    fn set_time(&mut self) {
        let time = self.now() + SignedDuration::from_mins(self.rng.i64(-10..10));
        let time = time.max(self.definitions.last().unwrap().0);
        let time = self.app.started.last().map_or(time, |(slot, _)| time.max(*slot));
        let time = time + SignedDuration::from_millis(7001 + self.named.len() as i64);
        self.app.table.task.progress.next_trigger_time = Some(time::to_column(time, Offset::UTC));
        self.users_time = Some(time);
        self.named.insert(time);
        self.anchors.insert(time);
        self.trail.push(format!("the user's time is {time}"));
    }

    fn edit(&mut self) {
        let (old, at) = (self.definition(), self.app.table.at);
        let new = old.edited(&mut self.rng, at.now);
        let (task, is_by_sql) = (&mut self.app.table.task, self.rng.bool());
        self.trail.push(format!("{}: by SQL {is_by_sql}: {new:?}", at.now));
        self.seen.insert(match (task.progress.status, task.progress.open.is_some()) {
            (status::PAUSED, _) => "paused",
            (status::DONE, _) => "done",
            (status::INVALID, _) => "invalid",
            (_, true) => "open",
            _ if self.app.is_held => "held",
            _ => "waiting",
        });
        let (stored, is_active) = (task.clone(), task.progress.is_active());
        new.write(task);
        let schedule = Schedule::cron(task.cron_string.as_deref().unwrap_or(""), new.zone());
        let may_define = is_active && old.first == new.first && stored.is_recurring();
        if let (Ok(schedule), true) = (schedule, may_define && !is_by_sql) {
            let schedule = new.first.into_iter().fold(schedule, Schedule::not_before);
            let wanted =
                TaskRow { progress: schedule.columns(at).unwrap().progress, ..task.clone() };
            let Progress { next_trigger_time, seen, plan, .. } =
                redefined(&stored, wanted, at).progress;
            task.progress = Progress { next_trigger_time, seen, plan, ..stored.progress };
            let is_moved = matches!(new.repeat, Repeat::Cron { .. }) && old.zone() != new.zone();
            self.users_time.take_if(|_| is_moved || old.repeat != new.repeat);
        } else if is_active && self.rng.u8(..6) == 0 {
            self.set_time();
        }
        self.anchors.extend(new.first);
        self.definitions.push((at.now, new));
    }

    fn poll(&mut self) {
        let (now, definition) = (self.now(), self.definition());
        let rounds_before = self.app.table.task.progress.round;
        // With no time or round to go on from, an interval starts at once.
        let Progress { next_trigger_time, plan, .. } = &self.app.table.task.progress;
        self.anchors.extend((next_trigger_time.is_none() || plan.last.is_none()).then_some(now));
        self.app.poll();
        let (task, started) = (&self.app.table.task, &self.app.started);
        let next = task.next_time(Offset::UTC);
        if definition.repeat == Repeat::Once {
            // It runs at the time that it had, or else now, and once.
            assert!(started.len() - self.checked <= 1);
            self.named.extend(next);
            self.anchors.extend(next);
        }
        for index in self.checked..started.len() {
            let slot = started[index].0;
            self.trail.push(format!("{now}: ran {slot}"));
            assert!(started[..index].iter().all(|(other, _)| *other != slot), "it ran twice");
            assert!(self.is_asked_for(slot), "nobody asked for it");
            assert!(slot <= now && Some(slot) >= definition.first, "it ran early");
            assert!(definition.until.is_none_or(|end| now <= end), "it ran after its end");
            assert!(definition.max_rounds.is_none_or(|most| (index as i64) < most));
            self.anchors.insert(slot);
        }
        self.checked = started.len();

        if let Some(time) = self.users_time.filter(|time| Some(*time) != next) {
            let is_out_of_bounds = task.progress.has_ended() || definition.first > Some(time);
            assert!(time <= now || is_out_of_bounds, "the user's time was dropped");
            // One that is past the task's end leaves it no rounds.
            self.users_time = task.progress.has_ended().then_some(now);
        }
        if let Some(shown) = next_run(task, &self.app.snapshot()) {
            assert!(shown >= now && !definition.is_off(shown, &self.days_off), "it shows {shown}");
        }
        if definition.repeat == Repeat::Unreadable {
            assert!(!task.progress.is_active(), "an unreadable cron went unnoticed");
        } else {
            assert_ne!(task.progress.status, status::INVALID, "it was mended");
            self.check_nothing_is_left_out(rounds_before);
        }
    }

    /// By the definition that was in force at that time.
    fn is_asked_for(&self, slot: Timestamp) -> bool {
        let in_force = self.definitions.iter().rev().filter(|(from, _)| *from <= slot);
        // A task may have missed slots while a typo, since undone, made it invalid.
        let mut readable = in_force.map(|(_, it)| it).filter(|it| it.repeat != Repeat::Unreadable);
        self.named.contains(&slot)
            || readable.next().is_some_and(|it| it.has_slot(slot, &self.anchors))
    }

    fn check_nothing_is_left_out(&mut self, rounds_before: i64) {
        let (now, definition, App { table, started, .. }) =
            (self.now(), self.definition(), &self.app);
        let progress = &table.task.progress;
        let is_free = progress.status != status::PAUSED && progress.open.is_none();
        if !is_free || self.app.is_held || self.users_time.is_some() {
            return;
        }
        let has_rounds_left = definition.max_rounds.is_none_or(|most| progress.round < most);
        let is_wanted =
            |time: &Timestamp| has_rounds_left && definition.wants(*time, &self.days_off);
        match definition.repeat {
            Repeat::Cron { .. } => {
                if is_wanted(&now) {
                    assert_eq!(started.last().map(|it| it.0), Some(now), "a slot was left out");
                    self.seen.insert("on time");
                }
                let minutes = (1..3 * 1440).map(|it| (now.as_second() / 60 + it) * 60);
                let mut times = minutes.map(|it| Timestamp::from_second(it).unwrap());
                if progress.round > rounds_before || self.definitions.last().unwrap().0 == now {
                    assert_eq!(next_run(&table.task, &self.app.snapshot()), times.find(is_wanted));
                }
            }
            Repeat::Every(minutes) if has_rounds_left => {
                let latest =
                    now.max(definition.first.unwrap_or(now)) + SignedDuration::from_mins(minutes);
                let next = table.task.next_time(Offset::UTC).filter(|_| progress.is_active());
                let is_soon = next.is_some_and(|next| now < next && next <= latest);
                assert!(is_soon || definition.until.is_some_and(|end| end < latest));
            }
            _ => {}
        }
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\nat {}: {:?}", self.trail.join("\n"), self.now(), self.app.table.task);
        }
    }
}

#[test]
fn an_edited_schedule_gives_the_runs_that_it_describes_and_no_others() {
    let mut seen = BTreeSet::new();
    for seed in 0..WALKS {
        let mut walk = Walk::new(seed);
        walk.poll();
        for _ in 0..MINUTES {
            walk.app.table.at.now += HALF_MINUTE;
            walk.poll();
            walk.app.table.at.now += HALF_MINUTE;
            walk.act();
            walk.poll();
        }
        seen.append(&mut walk.seen);
    }
    let expected = ["done", "held", "invalid", "on time", "open", "paused", "waiting"];
    assert_eq!(Vec::from_iter(seen), expected);
}

//! Random edits to a schedule, in any state, by SQL or through a definition. The expected fire
//! times are computed here by arithmetic, independently of the rules.

mod definition;

use std::collections::BTreeSet;

use jiff::SignedDuration;
use jiff::civil::Date;
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use self::definition::{Change, Definition, Repeat, any_change, any_definition};
use super::polling::App;
use super::*;
use crate::property;
use crate::schedule::calendar::Calendar;
use crate::task::schedule::Schedule;

const CASES: u32 = 150;
const MAX_MINUTES: usize = 180;
const HALF_MINUTE: Duration = Duration::from_secs(30);

struct Walk {
    app: App,

    /// Each with the time from which it was in force.
    definitions: Vec<(Timestamp, Definition)>,
    days_off: BTreeSet<Date>,
    /// The time that the user wrote, until it has had its turn.
    users_time: Option<Timestamp>,
    /// Times that are asked for without being fire times: the user's, and those of one-shot tasks.
    named: BTreeSet<Timestamp>,
    /// The times that an interval may count from.
    anchors: BTreeSet<Timestamp>,
    checked: usize,
    reached: BTreeSet<&'static str>,
}

/// What happens in one minute. A user's time is in minutes from now.
#[derive(Clone, Debug)]
enum Action {
    Nothing,
    Edit { change: Change, is_by_sql: bool, users_time: Option<i64> },
    Pause,
    Resume,
    SetHeld(bool),
    SetHasWorker(bool),
    SetRoundLength(Duration),
    ToggleDayOff,
    SetTime(i64),
}

fn any_action() -> impl Strategy<Value = Action> {
    let edit = (any_change(), any::<bool>(), option::weighted(1.0 / 6.0, -10..10i64));
    prop_oneof![
        13 => Just(Action::Nothing),
        6 => edit.prop_map(|(change, is_by_sql, users_time)| Action::Edit { change, is_by_sql, users_time }),
        1 => Just(Action::Pause),
        6 => Just(Action::Resume),
        4 => weighted(1.0 / 6.0).prop_map(Action::SetHeld),
        4 => weighted(5.0 / 6.0).prop_map(Action::SetHasWorker),
        3 => select(&[0u32, 0, 0, 15][..]).prop_map(|count| Action::SetRoundLength(HALF_MINUTE * count)),
        2 => Just(Action::ToggleDayOff),
        1 => (-10..10i64).prop_map(Action::SetTime),
    ]
}

impl Walk {
    fn new(definition: Definition) -> Self {
        let mut table = Table::new("", None, "");
        // Late enough that the day changes in some zones.
        let start = time("23:00:30");
        table.at.now = start;
        definition.write(&mut table.task);
        Self {
            app: App::unpolled(table),
            definitions: vec![(start, definition)],
            days_off: BTreeSet::new(),
            users_time: None,
            named: BTreeSet::new(),
            anchors: [start].into(),
            checked: 0,
            reached: BTreeSet::new(),
        }
    }

    fn now(&self) -> Timestamp {
        self.app.table.at.now
    }

    fn definition(&self) -> Definition {
        self.definitions.last().unwrap().1
    }

    fn act(&mut self, action: Action) {
        let now = self.now();
        let progress = &mut self.app.table.task.progress;
        match action {
            Action::Edit { change, is_by_sql, users_time } => {
                self.edit(change, is_by_sql, users_time)
            }
            Action::Pause if progress.is_active() => progress.status = status::PAUSED,
            Action::Resume if progress.status == status::PAUSED => {
                progress.status = status::WAITING
            }
            Action::SetHeld(is_held) => self.app.is_held = is_held,
            Action::SetHasWorker(has_worker) => self.app.has_worker = has_worker,
            Action::SetRoundLength(length) => self.app.takes = length,
            Action::ToggleDayOff => {
                let day = self.definition().day_of(now);
                if !self.days_off.remove(&day) {
                    self.days_off.insert(day);
                }
                let calendar = Calendar::new().weekend([]).days_off(self.days_off.clone());
                self.app.calendar = Some(calendar);
            }
            Action::SetTime(minutes) if progress.is_active() => self.set_time(minutes),
            _ => {}
        }
    }

    /// Writes a time that is not a fire time, and is not before the last round or edit, since that
    /// would ask for a replay.
    fn set_time(&mut self, minutes: i64) {
        let time = self.now() + SignedDuration::from_mins(minutes);
        let time = time.max(self.definitions.last().unwrap().0);
        let time = self.app.started.last().map_or(time, |(fire_time, _)| time.max(*fire_time));
        let time = time + SignedDuration::from_millis(7001 + self.named.len() as i64);
        self.app.table.task.progress.next_trigger_time = Some(time::to_column(time, Offset::UTC));
        self.users_time = Some(time);
        self.named.insert(time);
        self.anchors.insert(time);
    }

    fn edit(&mut self, change: Change, is_by_sql: bool, users_time: Option<i64>) {
        let old = self.definition();
        let at = self.app.table.at;
        let new = old.edited(change, at.now);
        let task = &mut self.app.table.task;
        self.reached.insert(match (task.progress.status, task.progress.open.is_some()) {
            (status::PAUSED, _) => "paused",
            (status::DONE, _) => "done",
            (status::INVALID, _) => "invalid",
            (_, true) => "open",
            _ if self.app.is_held => "held",
            _ => "waiting",
        });
        let stored = task.clone();
        let is_active = task.progress.is_active();
        new.write(task);
        let schedule = Schedule::cron(task.cron_string.as_deref().unwrap_or(""), new.zone());
        let may_define = is_active && old.first == new.first && stored.is_recurring();
        if let (Ok(schedule), true) = (schedule, may_define && !is_by_sql) {
            let schedule = new.first.into_iter().fold(schedule, Schedule::not_before);
            let wanted =
                TaskRow { progress: schedule.columns(at).unwrap().progress, ..task.clone() };
            let Progress { next_trigger_time, checked_key: seen, plan, .. } =
                redefined(&stored, wanted, at).progress;
            task.progress =
                Progress { next_trigger_time, checked_key: seen, plan, ..stored.progress };
            let is_moved = matches!(new.repeat, Repeat::Cron { .. }) && old.zone() != new.zone();
            self.users_time.take_if(|_| is_moved || old.repeat != new.repeat);
        } else if is_active && let Some(minutes) = users_time {
            self.set_time(minutes);
        }
        self.anchors.extend(new.first);
        self.definitions.push((at.now, new));
    }

    fn poll(&mut self) {
        let now = self.now();
        let definition = self.definition();
        let rounds_before = self.app.table.task.progress.round;
        // With no time or round to go on from, an interval starts at once.
        let Progress { next_trigger_time, plan, .. } = &self.app.table.task.progress;
        self.anchors.extend((next_trigger_time.is_none() || plan.last.is_none()).then_some(now));
        self.app.poll();
        let task = &self.app.table.task;
        let started = &self.app.started;
        let next = task.next_time(Offset::UTC);
        if definition.repeat == Repeat::Once {
            // It runs at the time that it had, or else now, and once.
            assert!(started.len() - self.checked <= 1);
            self.named.extend(next);
            self.anchors.extend(next);
        }
        for index in self.checked..started.len() {
            let fire_time = started[index].0;
            assert!(started[..index].iter().all(|(other, _)| *other != fire_time), "it ran twice");
            assert!(self.is_asked_for(fire_time), "nobody asked for it");
            assert!(fire_time <= now && Some(fire_time) >= definition.first, "it ran early");
            assert!(definition.until.is_none_or(|end| now <= end), "it ran after its end");
            assert!(definition.max_rounds.is_none_or(|max| (index as i64) < max));
            self.anchors.insert(fire_time);
        }
        self.checked = started.len();

        if let Some(time) = self.users_time.filter(|time| Some(*time) != next) {
            let is_out_of_bounds = task.progress.has_ended() || definition.first > Some(time);
            assert!(time <= now || is_out_of_bounds, "the user's time was dropped");
            // A time after the task's end produces no round.
            self.users_time = task.progress.has_ended().then_some(now);
        }
        if let Some(shown) = next_run(task, &self.app.snapshot()) {
            assert!(shown >= now && !definition.is_off(shown, &self.days_off), "it shows {shown}");
        }
        if definition.repeat == Repeat::Unreadable {
            assert!(!task.progress.is_active(), "an unreadable cron went unnoticed");
        } else {
            assert_ne!(task.progress.status, status::INVALID, "it was fixed");
            self.check_nothing_is_left_out(rounds_before);
        }
    }

    /// By the definition that was in force at that time.
    fn is_asked_for(&self, fire_time: Timestamp) -> bool {
        let in_force = self.definitions.iter().rev().filter(|(from, _)| *from <= fire_time);
        // A task may have missed fire times while a typo, since undone, made it invalid.
        let mut readable = in_force.map(|(_, it)| it).filter(|it| it.repeat != Repeat::Unreadable);
        self.named.contains(&fire_time)
            || readable.next().is_some_and(|it| it.has_fire_time(fire_time, &self.anchors))
    }

    fn check_nothing_is_left_out(&mut self, rounds_before: i64) {
        let now = self.now();
        let definition = self.definition();
        let App { table, started, .. } = &self.app;
        let progress = &table.task.progress;
        let is_free = progress.status != status::PAUSED && progress.open.is_none();
        if !is_free || self.app.is_held || self.users_time.is_some() {
            return;
        }
        let has_rounds_left = definition.max_rounds.is_none_or(|max| progress.round < max);
        let is_wanted =
            |time: &Timestamp| has_rounds_left && definition.wants(*time, &self.days_off);
        match definition.repeat {
            Repeat::Cron { .. } => {
                if is_wanted(&now) {
                    assert_eq!(
                        started.last().map(|it| it.0),
                        Some(now),
                        "a fire time was left out"
                    );
                    self.reached.insert("on_time");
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

#[test]
fn an_edited_schedule_gives_the_runs_that_it_describes_and_no_others() {
    let case = (any_definition(), vec(any_action(), 0..MAX_MINUTES));
    let reached = property::check(CASES, case, |(definition, actions)| {
        let mut walk = Walk::new(definition);
        walk.poll();
        for action in actions {
            walk.app.table.at.now += HALF_MINUTE;
            walk.poll();
            walk.app.table.at.now += HALF_MINUTE;
            walk.act(action);
            walk.poll();
        }
        walk.reached
    });
    property::assert_reached_exactly(reached, "done held invalid on_time open paused waiting");
}

//! Simple schedules, whose fire times can be computed by arithmetic.

use std::collections::BTreeSet;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::task::TaskRow;
use crate::time;

/// Each with its minutes east of UTC.
const ZONES: [(&str, i64); 3] = [("UTC", 0), ("Asia/Kathmandu", 345), ("+00:30", 30)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Once,
    /// In minutes.
    Cron {
        from: i64,
        step: i64,
    },
    Every(i64),
    Unreadable,
}

#[derive(Clone, Copy, Debug)]
pub struct Definition {
    pub repeat: Repeat,
    zone: usize,
    pub first: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub max_rounds: Option<i64>,
    has_calendar: bool,
    misfire: &'static str,
}

/// An edit of one field. Times are in minutes from now.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Repeat(Repeat),
    Zone(usize),
    First(Option<i64>),
    Until(Option<i64>),
    MaxRounds(Option<i64>),
    ToggleCalendar,
    Misfire(&'static str),
}

fn any_repeat() -> impl Strategy<Value = Repeat> {
    let step = || select(&[2i64, 4, 10, 30][..]);
    prop_oneof![
        6 => (0..60i64, step()).prop_map(|(minute, step)| Repeat::Cron { from: minute % step, step }),
        2 => step().prop_map(|step| Repeat::Every(step + 1)),
        1 => Just(Repeat::Once),
        1 => Just(Repeat::Unreadable),
    ]
}

fn any_misfire() -> impl Strategy<Value = &'static str> {
    select(&["once", "skip", "all"][..])
}

pub fn any_definition() -> impl Strategy<Value = Definition> {
    (any_repeat(), any_misfire()).prop_map(|(repeat, misfire)| Definition {
        repeat,
        zone: 0,
        first: None,
        until: None,
        max_rounds: None,
        has_calendar: false,
        misfire,
    })
}

pub fn any_change() -> impl Strategy<Value = Change> {
    prop_oneof![
        4 => any_repeat().prop_map(Change::Repeat),
        1 => (0..ZONES.len()).prop_map(Change::Zone),
        1 => option::of(-5..15i64).prop_map(Change::First),
        2 => option::of(-5..15i64).prop_map(Change::Until),
        1 => option::of(1..12i64).prop_map(Change::MaxRounds),
        1 => Just(Change::ToggleCalendar),
        1 => any_misfire().prop_map(Change::Misfire),
    ]
}

impl Definition {
    pub fn edited(mut self, change: Change, now: Timestamp) -> Self {
        let time = |minutes: i64| now + SignedDuration::from_secs(minutes * 60 + 30);
        match change {
            Change::Repeat(repeat) => self.repeat = repeat,
            Change::Zone(zone) => self.zone = zone,
            Change::First(minutes) => self.first = minutes.map(time),
            Change::Until(minutes) => self.until = minutes.map(time),
            Change::MaxRounds(rounds) => self.max_rounds = rounds,
            Change::ToggleCalendar => self.has_calendar ^= true,
            Change::Misfire(misfire) => self.misfire = misfire,
        }
        if self.repeat == Repeat::Once {
            self.until = None;
            self.max_rounds = None;
            self.has_calendar = false;
        }
        self
    }

    pub fn zone(&self) -> &'static str {
        ZONES[self.zone].0
    }

    pub fn write(&self, task: &mut TaskRow) {
        task.cron_string = match self.repeat {
            Repeat::Once => None,
            Repeat::Cron { from, step } => Some(format!("0 {from}/{step} * * * ?")),
            Repeat::Every(minutes) => Some(format!("@every {minutes}m")),
            Repeat::Unreadable => Some("0 0 25 * * ?".into()),
        };
        task.time_zone_id = Some(self.zone().into());
        task.first_trigger_time = self.first.map(|first| time::to_column(first, Offset::UTC));
        let Self { until, max_rounds, misfire, .. } = self;
        let calendar = self.has_calendar.then_some("work");
        let options = json!({
            "until": until, "max_rounds": max_rounds, "calendar": calendar, "misfire": misfire,
        });
        task.options = Some(options.to_string());
    }

    /// An interval counts from one of the `anchors`.
    pub fn has_fire_time(&self, time: Timestamp, anchors: &BTreeSet<Timestamp>) -> bool {
        let millis = time.as_millisecond();
        match self.repeat {
            Repeat::Cron { from, step } => {
                (millis + (ZONES[self.zone].1 - from) * 60_000) % (step * 60_000) == 0
            }
            Repeat::Every(minutes) => {
                anchors.iter().any(|it| (millis - it.as_millisecond()) % (minutes * 60_000) == 0)
            }
            Repeat::Once | Repeat::Unreadable => false,
        }
    }

    /// Whether a cron runs at this time.
    pub fn wants(&self, time: Timestamp, days_off: &BTreeSet<Date>) -> bool {
        self.has_fire_time(time, &BTreeSet::new())
            && Some(time) >= self.first
            && self.until.is_none_or(|end| time <= end)
            && !self.is_off(time, days_off)
    }

    pub fn is_off(&self, time: Timestamp, days_off: &BTreeSet<Date>) -> bool {
        self.has_calendar && days_off.contains(&self.day_of(time))
    }

    pub fn day_of(&self, time: Timestamp) -> Date {
        Offset::UTC.to_datetime(time + SignedDuration::from_mins(ZONES[self.zone].1)).date()
    }
}

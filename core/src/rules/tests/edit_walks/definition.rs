//! Schedules whose times are plain to see.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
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

fn any_repeat(rng: &mut Rng) -> Repeat {
    let step = rng.choice([2, 4, 10, 30]).unwrap();
    match rng.u8(..10) {
        0 => Repeat::Once,
        1 => Repeat::Unreadable,
        2 | 3 => Repeat::Every(step + 1),
        _ => Repeat::Cron { from: rng.i64(0..step), step },
    }
}

impl Definition {
    pub fn any(rng: &mut Rng) -> Self {
        let (zone, first, until, max_rounds, has_calendar) = Default::default();
        let (repeat, misfire) = (any_repeat(rng), rng.choice(["once", "skip", "all"]).unwrap());
        Self { repeat, zone, first, until, max_rounds, has_calendar, misfire }
    }

    pub fn edited(mut self, rng: &mut Rng, now: Timestamp) -> Self {
        let time = now + SignedDuration::from_secs(rng.i64(-5..15) * 60 + 30);
        match rng.u8(..11) {
            0 => self.zone = rng.usize(..ZONES.len()),
            1 => self.first = rng.bool().then_some(time),
            2 | 3 => self.until = rng.bool().then_some(time),
            4 => self.max_rounds = rng.bool().then(|| rng.i64(1..12)),
            5 => self.has_calendar ^= true,
            6 => self.misfire = Self::any(rng).misfire,
            _ => self.repeat = any_repeat(rng),
        }
        if self.repeat == Repeat::Once {
            (self.until, self.max_rounds, self.has_calendar) = (None, None, false);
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
    pub fn has_slot(&self, time: Timestamp, anchors: &BTreeSet<Timestamp>) -> bool {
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
        self.has_slot(time, &BTreeSet::new())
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

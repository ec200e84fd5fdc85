//! Converts a trigger's fire times and misfire instruction.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use taskbell_backends::store::admin::{QuartzSchedule, QuartzTrigger};
use taskbell_core::duration::DurationText;
use taskbell_core::task::Invalid;
use taskbell_core::task::options::{Misfire, Text, Until};
use taskbell_core::time::{self, zone};

use super::{Obstacle, intervals, left_out, no_equivalent};
use crate::import::{Draft, ImportOptions, Timing};

/// Quartz's default, which is also Taskbell's. The tables do not hold the real setting.
const MISFIRE_THRESHOLD: Duration = Duration::from_secs(60);
const MILLISECOND: Duration = Duration::from_millis(1);

// The misfire instructions of every kind of trigger.
const IGNORE: i64 = -1;
const SMART: i64 = 0;
const FIRE_NOW: i64 = 1;
// Those of all but simple triggers.
const DO_NOTHING: i64 = 2;
// Those of simple triggers.
const NOW_WITH_EXISTING_COUNT: i64 = 2;
const NOW_WITH_REMAINING_COUNT: i64 = 3;
const NEXT_WITH_REMAINING_COUNT: i64 = 4;
const NEXT_WITH_EXISTING_COUNT: i64 = 5;

/// The ids that only Java knows, and the zones that it takes them for.
#[rustfmt::skip]
const JAVA_ZONES: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"), ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"), ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"), ("BET", "America/Sao_Paulo"), ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"), ("CNT", "America/St_Johns"), ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"), ("EAT", "Africa/Addis_Ababa"), ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"), ("IST", "Asia/Kolkata"), ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"), ("NET", "Asia/Yerevan"), ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"), ("PNT", "America/Phoenix"), ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"), ("SST", "Pacific/Guadalcanal"), ("VST", "Asia/Ho_Chi_Minh"),
];

type Note<'a> = &'a mut dyn FnMut(&str, &str);

/// When a trigger fires, as its row says.
struct Times {
    start: Timestamp,
    next: Timestamp,
    end: Option<Timestamp>,
    /// The future time until which Quartz goes on firing the trigger.
    handover: Option<Timestamp>,
    misfire: i64,
}

/// Gives `draft` the trigger's schedule. A daily trigger may need several tasks.
pub fn drafts(
    trigger: &QuartzTrigger,
    is_stopped: bool,
    mut draft: Draft,
    setup: &ImportOptions,
    note: Note,
) -> Result<Vec<Draft>, Obstacle> {
    let next = instant("NEXT_FIRE_TIME", trigger.next_millis)?;
    let times = Times {
        start: instant("START_TIME", trigger.start_millis)?.unwrap_or(Timestamp::UNIX_EPOCH),
        next: next.ok_or_else(|| left_out("NEXT_FIRE_TIME", "it has ended"))?,
        // `new Date(Long.MAX_VALUE)` is a way to say that there is no end.
        end: instant("END_TIME", trigger.end_millis).unwrap_or(None),
        handover: setup.start.filter(|start| *start > setup.now && !is_stopped),
        misfire: trigger.misfire,
    };
    let timings = match &trigger.schedule {
        QuartzSchedule::Simple { repeats: 0, .. } => return Ok(vec![times.one_shot(draft)?]),
        QuartzSchedule::Simple { repeats, interval_millis, times_fired } => {
            let interval = intervals::positive("REPEAT_INTERVAL", *interval_millis)?;
            let interval = Duration::from_millis(interval);
            times.repeat(interval, *repeats, *times_fired, &mut draft, note)?;
            vec![(String::new(), Timing::Every(interval, Some(times.next)))]
        }
        QuartzSchedule::Cron { expression, zone } => {
            draft.zone = java_zone(zone, note)?.map(|(name, _)| name);
            times.bound(times.end, &mut draft)?;
            vec![(String::new(), Timing::Cron(expression.trim().into()))]
        }
        QuartzSchedule::CalendarInterval { interval, unit, zone } => {
            let no_zone = || Invalid::new("time zone", "is blank");
            let (name, zone) = java_zone(zone, note)?.ok_or_else(no_zone)?;
            draft.zone = Some(name);
            times.bound(times.last_instant(), &mut draft)?;
            let timing = intervals::by_calendar(*interval, unit, &zone, times.start, times.next)?;
            vec![(String::new(), timing)]
        }
        QuartzSchedule::DailyInterval { repeats: 0.., .. } => {
            return Err(no_equivalent(
                "DAILY_I",
                "a daily trigger's repeat count has no counterpart",
            ));
        }
        QuartzSchedule::DailyInterval { interval, unit, weekdays, window, .. } => {
            times.bound(times.end, &mut draft)?;
            intervals::daily(*interval, unit, weekdays, window)?
        }
        QuartzSchedule::Other(kind) if kind == "BLOB" => {
            return Err(no_equivalent("BLOB", "it is a serialized Java object"));
        }
        QuartzSchedule::Other(kind) => {
            let reason = format!("the type {kind} is not known, or its second row is missing");
            return Err(no_equivalent("TRIGGER_TYPE", reason));
        }
    };
    // A recurring task starts with its next fire time, where Quartz would catch up.
    let catches_up = draft.options.misfire != Some(Misfire::Skip);
    if times.next < setup.now && times.handover.is_none() && catches_up {
        note("NEXT_FIRE_TIME", "has passed, and is not made up for; `taskbell task run` does that");
    }
    let draft_of =
        |(suffix, timing)| Draft { id: format!("{}{suffix}", draft.id), timing, ..draft.clone() };
    Ok(timings.into_iter().map(draft_of).collect())
}

fn instant(column: &'static str, millis: i64) -> Result<Option<Timestamp>, Invalid> {
    let time = (millis > 0).then(|| Timestamp::from_millisecond(millis)).transpose();
    time.map_err(|_| Invalid::new(column, "is after the year 9999"))
}

/// A blank id stands for the JVM's zone.
fn java_zone(id: &str, note: Note) -> Result<Option<(String, TimeZone)>, Invalid> {
    let mut name = id.trim();
    if let Some((_, meant)) = JAVA_ZONES.into_iter().find(|(short, _)| *short == name) {
        note("time zone", &format!("Java reads {name} as {meant}, so the task has that"));
        name = meant;
    }
    let zone = zone::parse(name).map_err(|cause| Invalid::new("time zone", cause))?;
    Ok((!name.is_empty()).then(|| (name.to_owned(), zone)))
}

fn until(time: Option<Timestamp>) -> Option<Text<Until>> {
    time.map(|time| Text(Until::Instant(time)))
}

impl Times {
    fn unknown_misfire(&self) -> Obstacle {
        Invalid::new("MISFIRE_INSTR", format!("{} is not known", self.misfire)).into()
    }

    /// For the triggers that do not fire at their end time itself.
    fn last_instant(&self) -> Option<Timestamp> {
        self.end.map(|end| time::before(end, MILLISECOND))
    }

    /// Sets the start, the end and the misfire policy of any trigger but a simple one.
    fn bound(&self, end: Option<Timestamp>, draft: &mut Draft) -> Result<(), Obstacle> {
        draft.options.misfire = Some(match self.misfire {
            IGNORE => Misfire::All,
            SMART | FIRE_NOW => Misfire::Once,
            DO_NOTHING => Misfire::Skip,
            _ => return Err(self.unknown_misfire()),
        });
        draft.options.until = until(end);
        // A cron fires on whole seconds.
        draft.not_before = Timestamp::from_second(self.start.as_second()).ok();
        Ok(())
    }

    fn one_shot(&self, mut draft: Draft) -> Result<Draft, Obstacle> {
        if self.handover.is_some_and(|handover| self.next < handover) {
            let reason = "Quartz fires it before --start; if not, import again with --start now";
            return Err(left_out("NEXT_FIRE_TIME", reason));
        }
        let lifetime = match self.misfire {
            IGNORE | SMART | FIRE_NOW => None,
            NOW_WITH_EXISTING_COUNT | NOW_WITH_REMAINING_COUNT => {
                let lifetime = self.end.map(|end| time::between(self.next, end));
                lifetime.filter(|lifetime| *lifetime <= taskbell_core::duration::MAX)
            }
            NEXT_WITH_REMAINING_COUNT | NEXT_WITH_EXISTING_COUNT => Some(Duration::ZERO),
            _ => return Err(self.unknown_misfire()),
        };
        draft.options.expires_after = lifetime.map(|it| DurationText(it.max(MISFIRE_THRESHOLD)));
        Ok(Draft { timing: Timing::Once(self.next), ..draft })
    }

    /// Sets the end and the misfire policy of a simple trigger that repeats.
    fn repeat(
        &self,
        interval: Duration,
        repeats: i64,
        times_fired: i64,
        draft: &mut Draft,
        note: Note,
    ) -> Result<(), Obstacle> {
        // After a misfire, a trigger either still fires as often, or still ends at the same time.
        let (misfire, keeps_count) = match self.misfire {
            IGNORE => (Misfire::All, true),
            SMART if repeats < 0 => (Misfire::Skip, false),
            SMART | NOW_WITH_EXISTING_COUNT => (Misfire::Once, true),
            FIRE_NOW | NOW_WITH_REMAINING_COUNT => (Misfire::Once, false),
            NEXT_WITH_REMAINING_COUNT | NEXT_WITH_EXISTING_COUNT => (Misfire::Skip, false),
            _ => return Err(self.unknown_misfire()),
        };
        if misfire == Misfire::Once {
            note("MISFIRE_INSTR", "a late round does not move the later fire times");
        }
        draft.options.misfire = Some(misfire);
        draft.options.until = until(self.last_instant());
        let Ok(repeats) = u128::try_from(repeats) else { return Ok(()) };

        let millis = |from, to| time::between(from, to).as_millis();
        let passed = millis(self.start, self.next) / interval.as_millis();
        let left = (repeats + 1).saturating_sub(passed.max(times_fired.try_into().unwrap_or(0)));
        let by_quartz = self.handover.map_or(0, |handover| millis(self.next, handover));
        let rounds = left.saturating_sub(by_quartz.div_ceil(interval.as_millis()));
        if rounds == 0 {
            return Err(left_out("REPEAT_COUNT", "Quartz fires its last repeat before --start"));
        } else if keeps_count {
            draft.options.max_rounds = Some(rounds.min(i32::MAX as u128) as u32);
            return Ok(());
        }
        // The last round may start as late as any other, as long as that adds no fire time.
        let slack = MISFIRE_THRESHOLD.min(interval - MILLISECOND);
        let span = (left - 1).saturating_mul(interval.as_millis()) + slack.as_millis();
        let span = u64::try_from(span).map(Duration::from_millis).ok();
        let last = span.and_then(|span| self.next.checked_add(span).ok());
        draft.options.until = until(last.into_iter().chain(self.last_instant()).min());
        Ok(())
    }
}

//! Lenient parsers for the values of options.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::{limits, text, time};

/// A value that JSON holds as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text<T>(pub T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0)
    }
}

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.trim().parse().map(Self).map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shards {
    Count(u32),
    /// One for each live worker.
    Broadcast,
}

impl Serialize for Shards {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => to.serialize_u32(*count),
            Self::Broadcast => to.serialize_str("broadcast"),
        }
    }
}

impl<'de> Deserialize<'de> for Shards {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        if bare(&value) == "broadcast" {
            return Ok(Self::Broadcast);
        }
        let count = whole_number(&value, limits::SHARDS).map(Self::Count);
        count.map_err(|cause| D::Error::custom(format!("{cause}, or \"broadcast\"")))
    }
}

/// The last time that a recurring task may be planned for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Instant(Timestamp),
    /// In the task's zone.
    Local(DateTime),
    /// To the end of this day in the task's zone.
    Day(Date),
}

impl Until {
    pub fn in_zone(self, zone: &TimeZone) -> Timestamp {
        let local = |time| zone.to_timestamp(time).unwrap_or(Timestamp::MAX);
        match self {
            Self::Instant(time) => time,
            Self::Local(time) => local(time),
            Self::Day(day) => day.tomorrow().map_or(Timestamp::MAX, |next| {
                time::before(local(next.to_datetime(Time::MIN)), Duration::from_millis(1))
            }),
        }
    }
}

impl FromStr for Until {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let iso = time::to_iso(text);
        let local = || match iso.contains(':') {
            true => iso.parse().map(Self::Local),
            false => iso.parse().map(Self::Day),
        };
        iso.parse().map(Self::Instant).or_else(|_| local()).map_err(|_| {
            format!("{text:?} is not a date or time such as 2030-01-31 or 2030-01-31T18:00:00Z")
        })
    }
}

impl Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instant(time) => time.fmt(f),
            Self::Local(time) => time.fmt(f),
            Self::Day(day) => day.fmt(f),
        }
    }
}

/// One of an enum's words, in any letter case.
pub fn word<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let word = Option::<String>::deserialize(from)?;
    let word = word.map(|word| Value::String(text::to_plain(&word).to_lowercase()));
    word.map(T::deserialize).transpose().map_err(D::Error::custom)
}

/// A whole number from 1 to `MAX`, quoted or not.
pub fn count<'de, D: Deserializer<'de>, const MAX: u32>(from: D) -> Result<Option<u32>, D::Error> {
    optional(from, |value| whole_number(value, MAX))
}

/// MariaDB's `JSON_OBJECT` can write a boolean as 1 or 0.
pub fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    optional(from, |value| match bare(value).as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("{value} is not true or false")),
    })
}

/// One task's id, or a list of them.
pub fn ids<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    optional(from, |value| {
        let id = |value: &Value| {
            let fits = |id: &&str| !id.trim().is_empty() && id.chars().count() <= limits::ID_CHARS;
            value.as_str().filter(fits).map(str::to_owned)
        };
        let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let ids = Some(list).filter(|list| (1..=limits::PARENTS).contains(&list.len()));
        ids.and_then(|list| list.iter().map(id).collect()).ok_or(format!(
            "expected a task's id, or a list of 1 to {} of them, in quotes",
            limits::PARENTS
        ))
    })
}

fn optional<'de, D: Deserializer<'de>, T>(
    from: D,
    read: impl Fn(&Value) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    Option::<Value>::deserialize(from)?.as_ref().map(read).transpose().map_err(D::Error::custom)
}

fn whole_number(value: &Value, max: u32) -> Result<u32, String> {
    let number = bare(value).parse().ok().filter(|number| (1..=max).contains(number));
    number.ok_or_else(|| format!("{value} is not a whole number from 1 to {max}"))
}

/// The value without its quotes, if it has any.
fn bare(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text::to_plain(text).to_lowercase())
}

//! The `backoff` option: how long a run waits before each retry.

use std::fmt;
use std::time::Duration;

use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::duration::{self, DurationText};
use crate::limits::LADDER_WAITS;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Backoff {
    /// The first wait, which doubles with each failure.
    Doubling(DurationText),
    /// The exact waits. The last one repeats.
    Ladder(Vec<DurationText>),
}

impl Backoff {
    pub fn ladder(waits: impl IntoIterator<Item = Duration>) -> Self {
        Self::Ladder(waits.into_iter().map(DurationText).collect())
    }

    pub fn check_ladder_length(waits: usize) -> Result<(), String> {
        match waits {
            1..=LADDER_WAITS => Ok(()),
            _ => Err(format!("a list needs 1 to {LADDER_WAITS} waits, not {waits}")),
        }
    }
}

impl fmt::Display for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |wait: &DurationText| duration::format(wait.0);
        match self {
            Self::Doubling(first) => f.write_str(&text(first)),
            Self::Ladder(waits) => {
                write!(f, "[{}]", Vec::from_iter(waits.iter().map(text)).join(", "))
            }
        }
    }
}

/// An untagged enum would lose the cause of a bad value.
impl<'de> Deserialize<'de> for Backoff {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(BackoffVisitor)
    }
}

struct BackoffVisitor;

impl<'de> Visitor<'de> for BackoffVisitor {
    type Value = Backoff;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration such as "5s", or a list such as ["15s", "1m", "5m"]"#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Backoff, E> {
        DurationText::deserialize(StrDeserializer::new(text)).map(Backoff::Doubling)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Backoff, A::Error> {
        let waits = Vec::deserialize(SeqAccessDeserializer::new(items))?;
        Backoff::check_ladder_length(waits.len()).map_err(A::Error::custom)?;
        Ok(Backoff::Ladder(waits))
    }
}

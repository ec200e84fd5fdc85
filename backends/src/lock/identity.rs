//! Identifies a lock service by an id that is stored in it, so that workers can check that they all
//! use the same one.

use std::fmt;
use std::time::Duration;

/// What a worker knows of its lock service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The id of the current epoch. It is random, and replaced whenever the service may have lost
    /// locks.
    pub id: String,
    /// The longest lease of all the workers that use the service, in any app.
    pub longest_lease: Duration,
}

/// The current epoch, as seen by a process that takes no locks.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub id: String,
    /// How long a worker has to wait for its first lock, after the service has lost state.
    pub wait: Duration,
}

/// Whether a worker can use its lock service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connectivity {
    /// The service has recently confirmed this identity.
    Confirmed,
    Unreachable,
    /// The app's other workers use another service, so this one takes no locks.
    Refused,
}

/// The value of a worker's `lockKind` column: `table`, or for example `redis:<id>:<longest lease in
/// seconds>`. It ends in `?` while the service is unreachable, and in `!` while the worker is
/// refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockStatus {
    pub kind: String,
    pub identity: Option<Identity>,
    pub connectivity: Connectivity,
}

impl LockStatus {
    pub fn parse(text: &str) -> Self {
        let contact = match text.chars().last() {
            Some('?') => Connectivity::Unreachable,
            Some('!') => Connectivity::Refused,
            _ => Connectivity::Confirmed,
        };
        let mut parts = text.trim_end_matches(['?', '!']).split(':');
        let kind = parts.next().unwrap_or_default().to_owned();
        let identity = parts.next().zip(parts.next()).and_then(|(id, seconds)| {
            Some(Identity {
                id: id.into(),
                longest_lease: Duration::from_secs(seconds.parse().ok()?),
            })
        });
        Self { kind, identity, connectivity: contact }
    }

    /// Returns the id of the service in which the worker currently takes locks.
    pub fn confirmed_id(&self) -> Option<&str> {
        let identity =
            self.identity.as_ref().filter(|_| self.connectivity == Connectivity::Confirmed);
        identity.map(|identity| identity.id.as_str())
    }
}

impl fmt::Display for LockStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        if let Some(Identity { id, longest_lease }) = &self.identity {
            write!(f, ":{id}:{}", longest_lease.as_millis().div_ceil(1000))?;
        }
        f.write_str(match self.connectivity {
            Connectivity::Confirmed => "",
            Connectivity::Unreachable => "?",
            Connectivity::Refused => "!",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_reads_back_as_it_was_written() {
        for text in ["table", "redis?", "redis:0123456789:10", "zookeeper:0123456789:315360000!"] {
            assert_eq!(LockStatus::parse(text).to_string(), text);
        }
        assert_eq!(LockStatus::parse("redis:ab:10").confirmed_id(), Some("ab"));
        assert_eq!(LockStatus::parse("redis:ab:10?").confirmed_id(), None);
    }
}

//! The stored list of a user's sessions that signed out before their cookies expired.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MAX_SESSIONS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignOuts {
    /// Maps a session's id to the time when the last copy of its cookie expires.
    sessions: BTreeMap<String, Timestamp>,
    /// Every session that expires by this time counts as signed out. This covers the sessions that
    /// were dropped to keep the list within `MAX_SESSIONS`.
    all_until: Option<Timestamp>,
}

impl SignOuts {
    pub fn of(session: String, expires: Timestamp) -> Self {
        Self { sessions: [(session, expires)].into(), all_until: None }
    }

    pub fn contains(&self, session: &str, expires: Timestamp) -> bool {
        self.sessions.contains_key(session) || Some(expires) <= self.all_until
    }

    /// Adds `other`, and drops the sessions that have expired or that `all_until` covers.
    pub fn merge(&mut self, other: &Self, now: Timestamp) {
        for (session, expires) in &other.sessions {
            let known = self.sessions.entry(session.clone()).or_insert(*expires);
            *known = (*known).max(*expires);
        }
        let mut times: Vec<_> = self.sessions.values().copied().collect();
        times.sort_unstable();
        let latest_overflow = times.into_iter().nth_back(MAX_SESSIONS);
        self.all_until = self.all_until.max(other.all_until).max(latest_overflow);
        let drop_until = self.all_until.map_or(now, |until| until.max(now));
        self.sessions.retain(|_, expires| *expires > drop_until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_list_is_bounded_and_still_covers_every_unexpired_session() {
        let mut all = SignOuts::default();
        all.merge(&SignOuts::of("one".into(), at(500)), at(0));
        assert!(all.contains("one", at(400)) && !all.contains("other", at(400)));
        for second in 1000..1300 {
            all.merge(&SignOuts::of(second.to_string(), at(second)), at(0));
        }
        assert_eq!(all.sessions.len(), MAX_SESSIONS);
        assert!((1000..1300).all(|second| all.contains(&second.to_string(), at(second))));
        assert!(!all.contains("other", at(1250)));
        all.merge(&SignOuts::default(), at(1300));
        assert!(all.sessions.is_empty());
    }
}

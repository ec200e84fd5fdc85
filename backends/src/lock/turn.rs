//! Whose turn it is when several apps want one lock.
//!
//! An app hands a lock to its own next run at once, but another app only retries each second and
//! would never find it free. So an app that keeps being refused is given the next turn.

/// Refusals this far apart earn the turn. Less than the second between retries.
const TIMEOUT_MILLIS: i64 = 750;
/// An app that has not asked for this long no longer wants the lock.
pub const MARK_MILLIS: i64 = 3000;

/// An app's first and latest refusal, in milliseconds on the service's clock.
pub struct Mark {
    pub app: String,
    pub first: i64,
    pub latest: i64,
}

#[derive(Default)]
pub struct Line {
    /// The `Held::owner` of the lock.
    pub owner: Option<String>,
    /// What an expired lock has left behind, for the next holder to replace.
    pub expired: Option<String>,
    pub marks: Vec<Mark>,
    /// The service's clock. It is read only if there are marks.
    pub now: i64,
}

impl Line {
    pub fn is_open_to(&self, app: &str) -> bool {
        let earned = |mark: &&Mark| mark.latest - mark.first >= TIMEOUT_MILLIS;
        let live = self.marks.iter().filter(|mark| !self.has_lapsed(mark));
        let next = live.filter(earned).min_by_key(|mark| (mark.first, &mark.app));
        self.owner.is_none() && next.is_none_or(|mark| mark.app == app)
    }

    /// A clock that was set back must not keep a mark alive.
    pub fn has_lapsed(&self, mark: &Mark) -> bool {
        (self.now - mark.latest).abs() > MARK_MILLIS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_to(marks: &[(&str, i64, i64)], now: i64) -> Vec<&'static str> {
        let mark = |&(app, first, latest): &(&str, _, _)| Mark { app: app.into(), first, latest };
        let line = Line { marks: marks.iter().map(mark).collect(), now, ..Line::default() };
        ["a", "b", "c"].into_iter().filter(|app| line.is_open_to(app)).collect()
    }

    #[test]
    fn a_brief_wait_earns_no_turn() {
        assert_eq!(open_to(&[("a", 0, 749)], 2000), ["a", "b", "c"]);
        assert_eq!(open_to(&[("a", 0, 750)], 2000), ["a"]);
    }

    #[test]
    fn the_longest_waiter_goes_first_while_it_keeps_asking() {
        let marks = [("a", 500, 3000), ("b", 0, 1000)];
        assert_eq!(open_to(&marks, 4000), ["b"]);
        assert_eq!(open_to(&marks, 4001), ["a"]);
        assert_eq!(open_to(&marks, 6001), ["a", "b", "c"]);
        assert_eq!(open_to(&marks, -60_000), ["a", "b", "c"]);
    }
}

//! A page of a list, and the cursors that lead to its neighbours.

use std::fmt;
use std::str::FromStr;

use taskbell_core::admin::issue::MAX_COUNTED;
use taskbell_core::task::Invalid;

#[derive(Clone, Debug)]
pub struct Page<Item> {
    pub items: Vec<Item>,
    /// The cursors of the neighbouring pages.
    pub next: Option<String>,
    pub previous: Option<String>,
    pub total: Total,
}

/// How many rows match, on all pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Total {
    pub count: u64,
    /// If not, counting stopped early.
    pub is_exact: bool,
}

impl Total {
    /// For a count that stops just past [`MAX_COUNTED`].
    pub(super) fn of(count: u64) -> Self {
        Self { count: count.min(MAX_COUNTED), is_exact: count <= MAX_COUNTED }
    }
}

/// A place in a list. It names a row's key, so it stays valid while rows come and go.
#[derive(Clone, Debug)]
pub(super) enum Cursor<Key> {
    After(Key),
    Before(Key),
}

impl<Key: FromStr> Cursor<Key> {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let cursor = match text.split_once(':') {
            Some(("after", key)) => key.parse().ok().map(Self::After),
            Some(("before", key)) => key.parse().ok().map(Self::Before),
            _ => None,
        };
        cursor.ok_or_else(|| Invalid::new("cursor", "is not a page's `next` or `previous`"))
    }
}

impl<Key: fmt::Display> fmt::Display for Cursor<Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(key) => write!(f, "after:{key}"),
            Self::Before(key) => write!(f, "before:{key}"),
        }
    }
}

impl<Key: Clone + fmt::Display> Page<Key> {
    /// `keys` lead away from the cursor. One more than `limit` shows that the list goes on.
    pub(super) fn of(
        mut keys: Vec<Key>,
        cursor: Option<&Cursor<Key>>,
        limit: usize,
        total: Total,
    ) -> Self {
        let goes_on = keys.len() > limit;
        keys.truncate(limit);
        let (has_previous, has_next, place) = match cursor {
            None => (false, goes_on, None),
            Some(Cursor::After(key)) => (true, goes_on, Some(key)),
            Some(Cursor::Before(key)) => {
                keys.reverse();
                (goes_on, true, Some(key))
            }
        };
        let next =
            keys.last().or(place).filter(|_| has_next).map(|key| Cursor::After(key).to_string());
        let previous = keys
            .first()
            .or(place)
            .filter(|_| has_previous)
            .map(|key| Cursor::Before(key).to_string());
        Self { items: keys, next, previous, total }
    }
}

impl<Item> Page<Item> {
    pub(super) fn with_items<Other>(self, items: Vec<Other>) -> Page<Other> {
        Page { items, next: self.next, previous: self.previous, total: self.total }
    }
}

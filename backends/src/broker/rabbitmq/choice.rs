//! Chooses the link on which a process publishes.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// How long later links wait for an earlier one's first connection.
const START_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a link that has failed must work before it is preferred again. By then the workers
/// have reconnected to it and retried its queues.
const RECOVERY_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Health {
    Starting { since: Instant },
    Working { preferred_from: Instant },
    Failing,
}

pub struct Choice {
    links: Mutex<Vec<Health>>,
    chosen: watch::Sender<Option<usize>>,
}

impl Choice {
    pub fn new(links: usize) -> Self {
        Self {
            links: Mutex::new(vec![Health::Starting { since: Instant::now() }; links]),
            chosen: watch::Sender::new((links == 1).then_some(0)),
        }
    }

    /// The chosen link's index, or `None` while none works.
    pub fn watch(&self) -> watch::Receiver<Option<usize>> {
        self.chosen.subscribe()
    }

    /// Records whether a link works. The choice changes only here, so working links keep reporting.
    pub fn report(&self, link: usize, works: bool, now: Instant) {
        let mut links = self.links.lock().unwrap();
        links[link] = match (links[link], works) {
            (_, false) => Health::Failing,
            (Health::Starting { .. }, true) => Health::Working { preferred_from: now },
            (Health::Failing, true) => Health::Working { preferred_from: now + RECOVERY_TIME },
            (working, true) => working,
        };
        let chosen = if links.len() == 1 { Some(0) } else { choose(&links, now) };
        self.chosen.send_if_modified(|old| std::mem::replace(old, chosen) != chosen);
    }

    pub fn is_any_usable(&self) -> bool {
        self.links.lock().unwrap().iter().any(|health| !matches!(health, Health::Failing))
    }
}

/// All publishers prefer the same link, so that priorities hold within one queue.
fn choose(links: &[Health], now: Instant) -> Option<usize> {
    for (index, health) in links.iter().enumerate() {
        match *health {
            Health::Starting { since } if now < since + START_TIMEOUT => return None,
            Health::Working { preferred_from } if now >= preferred_from => return Some(index),
            _ => {}
        }
    }
    links.iter().position(|health| matches!(health, Health::Working { .. }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_link_is_left_at_once_and_returned_to_after_a_while() {
        let (choice, start) = (Choice::new(3), Instant::now());
        let after = |seconds, link, works| {
            choice.report(link, works, start + Duration::from_secs(seconds));
            *choice.watch().borrow()
        };
        assert_eq!([after(0, 1, true), after(0, 0, true)], [None, Some(0)]);
        assert_eq!([after(2, 0, false), after(3, 0, true)], [Some(1), Some(1)]);
        assert_eq!([after(12, 0, true), after(13, 0, true)], [Some(1), Some(0)]);
        assert_eq!([after(14, 1, false), after(14, 0, false)], [Some(0), None]);
        assert_eq!(after(15, 1, true), Some(1));
    }

    #[test]
    fn a_node_that_is_silent_from_the_start_is_passed_over() {
        let choice = Choice::new(3);
        choice.report(1, true, Instant::now() + START_TIMEOUT);
        assert_eq!(*choice.watch().borrow(), Some(1));
    }
}

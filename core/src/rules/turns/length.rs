//! How long a queue may be while its groups take turns.
//!
//! Workers take a queue's runs in order, so a group that has just come waits for all of them. The
//! queue is therefore only as long as it must be to keep the workers busy.

use std::time::Duration;

use crate::limits::QUEUE_CAP;

/// A queue in which runs wait longer than this is too long.
pub const MAX_QUEUE_WAIT: Duration = Duration::from_millis(300);
const MIN_LENGTH: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct QueueLength {
    max: usize,
    /// The last refill used all the room.
    pub was_filled: bool,
}

impl Default for QueueLength {
    fn default() -> Self {
        Self { max: MIN_LENGTH, was_filled: false }
    }
}

impl QueueLength {
    /// Adjusts the length to the queue, of whose `queued` runs `old` have waited for
    /// [`MAX_QUEUE_WAIT`]. Returns how many runs to add.
    pub fn room(&mut self, queued: usize, old: usize) -> usize {
        if old > 0 {
            self.max = self.max.min((queued - old) / 2).max(MIN_LENGTH);
        } else if self.was_filled && queued <= self.max / 4 {
            self.max = (self.max * 2).min(QUEUE_CAP);
        }
        // Refill in batches of at least a quarter.
        Some(self.max.saturating_sub(queued)).filter(|room| *room >= self.max / 4).unwrap_or(0)
    }

    /// Whether the queue's runs should wait for their turns again.
    pub fn is_too_long(&self, queued: usize, old: usize) -> bool {
        old > 0 && queued > self.max * 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_while_workers_empty_the_queue_and_drops_when_they_stall() {
        let mut length = QueueLength::default();
        assert_eq!([length.room(0, 0), length.room(0, 0)], [2, 2]);
        length.was_filled = true;
        let rooms = Vec::from_iter((0..10).map(|_| length.room(0, 0)));
        assert_eq!(rooms, [4, 8, 16, 32, 64, 128, 256, 512, 1000, 1000]);
        assert_eq!([length.room(800, 0), length.room(700, 0)], [0, 300]);
        assert!(!length.is_too_long(5000, 0));

        assert_eq!(length.room(990, 990), 0);
        assert!(length.is_too_long(990, 990) && !length.is_too_long(4, 4));
    }
}

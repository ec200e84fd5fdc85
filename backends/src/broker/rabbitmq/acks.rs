//! Tracks one consumer's unacknowledged deliveries, and batches their acknowledgements.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub struct Ack {
    pub tag: u64,
    /// Covers every earlier delivery too.
    pub multiple: bool,
}

#[derive(Default)]
pub struct Unacked {
    /// By delivery tag, the positions of the message's runs that are not done yet.
    pending: BTreeMap<u64, Vec<usize>>,
    /// The tags of the messages that are ready to be acknowledged.
    done: Vec<u64>,
}

impl Unacked {
    pub fn delivered(&mut self, tag: u64, parts: usize) {
        self.pending.insert(tag, (0..parts).collect());
    }

    /// Marks one run of a message as done. A repeat is ignored, since acknowledging a message twice
    /// would close the channel.
    pub fn done(&mut self, tag: u64, part: usize) {
        let Some(parts) = self.pending.get_mut(&tag) else { return };
        parts.retain(|other| *other != part);
        if parts.is_empty() {
            self.pending.remove(&tag);
            self.done.push(tag);
        }
    }

    /// Returns one frame for each message, for a channel that other consumers share.
    pub fn take_single_acks(&mut self) -> Vec<Ack> {
        self.done.drain(..).map(|tag| Ack { tag, multiple: false }).collect()
    }

    pub fn tags(&self) -> impl Iterator<Item = u64> {
        self.pending.keys().copied()
    }

    /// Returns the fewest frames that acknowledge the finished messages and no others.
    pub fn take_acks(&mut self) -> Vec<Ack> {
        let oldest_pending = self.pending.keys().next().copied().unwrap_or(u64::MAX);
        let (before, after): (Vec<_>, Vec<_>) =
            self.done.drain(..).partition(|tag| *tag < oldest_pending);
        let prefix = before.into_iter().max().map(|tag| Ack { tag, multiple: true });
        prefix
            .into_iter()
            .chain(after.into_iter().map(|tag| Ack { tag, multiple: false }))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_frame_covers_many_tags_but_never_a_pending_one() {
        let mut unacked = Unacked::default();
        (1..=6).for_each(|tag| unacked.delivered(tag, 1));
        [3, 1, 5, 2, 5, 9].into_iter().for_each(|tag| unacked.done(tag, 0));
        let expected = [Ack { tag: 3, multiple: true }, Ack { tag: 5, multiple: false }];
        assert_eq!(unacked.take_acks(), expected);

        [4, 5, 6].into_iter().for_each(|tag| unacked.done(tag, 0));
        assert_eq!(unacked.take_acks(), [Ack { tag: 6, multiple: true }]);
        assert_eq!(unacked.take_acks(), []);
    }

    #[test]
    fn a_shared_message_is_acknowledged_after_its_last_run() {
        let mut unacked = Unacked::default();
        unacked.delivered(1, 3);
        [2, 0, 0].into_iter().for_each(|part| unacked.done(1, part));
        assert_eq!(unacked.take_acks(), []);
        unacked.done(1, 1);
        assert_eq!(unacked.take_acks(), [Ack { tag: 1, multiple: true }]);
    }
}

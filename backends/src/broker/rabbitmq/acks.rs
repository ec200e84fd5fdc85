//! The deliveries that one channel has yet to acknowledge.

use std::collections::BTreeSet;

#[derive(Debug, PartialEq)]
pub struct Ack {
    pub tag: u64,
    /// Covers every earlier delivery too.
    pub multiple: bool,
}

#[derive(Default)]
pub struct Unacked {
    held: BTreeSet<u64>,
    done: Vec<u64>,
}

impl Unacked {
    pub fn delivered(&mut self, tag: u64) {
        self.held.insert(tag);
    }

    /// A second acknowledgement would close the channel, so it is ignored.
    pub fn done(&mut self, tag: u64) {
        if self.held.remove(&tag) {
            self.done.push(tag);
        }
    }

    /// The fewest frames that acknowledge what is done and nothing else.
    pub fn take_acks(&mut self) -> Vec<Ack> {
        let oldest_held = self.held.first().copied().unwrap_or(u64::MAX);
        let (before, after): (Vec<_>, Vec<_>) =
            self.done.drain(..).partition(|tag| *tag < oldest_held);
        let run = before.into_iter().max().map(|tag| Ack { tag, multiple: true });
        run.into_iter().chain(after.into_iter().map(|tag| Ack { tag, multiple: false })).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_frame_covers_a_run_but_never_a_held_delivery() {
        let mut unacked = Unacked::default();
        (1..=6).for_each(|tag| unacked.delivered(tag));
        [3, 1, 5, 2, 5, 9].into_iter().for_each(|tag| unacked.done(tag));
        let expected = [Ack { tag: 3, multiple: true }, Ack { tag: 5, multiple: false }];
        assert_eq!(unacked.take_acks(), expected);

        [4, 5, 6].into_iter().for_each(|tag| unacked.done(tag));
        assert_eq!(unacked.take_acks(), [Ack { tag: 6, multiple: true }]);
        assert_eq!(unacked.take_acks(), []);
    }
}

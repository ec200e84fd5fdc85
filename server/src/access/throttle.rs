//! How often sign-ins may fail.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use taskbell_core::name::digest;

const WINDOW: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 30_000;

/// A name's digest, an address, or both.
type Key = (Option<String>, Option<IpAddr>);

/// Failures, and when the first of them was.
#[derive(Default)]
pub(super) struct Throttle(HashMap<Key, (u32, Instant)>);

/// One address is stopped before it can lock a user out for everyone. Its own limit is high,
/// since behind a proxy all users share it.
fn limits(name: &str, address: IpAddr) -> [(Key, u32); 3] {
    let name = Some(digest(&[name]));
    [((name.clone(), Some(address)), 5), ((name, None), 20), ((None, Some(address)), 50)]
}

impl Throttle {
    /// Counts a try, or says how long it must wait.
    pub fn count(&mut self, name: &str, address: IpAddr, now: Instant) -> Result<(), Duration> {
        self.0.retain(|_, (_, first)| now < *first + WINDOW);
        let limits = limits(name, address);
        let wait = |(key, most): &(Key, u32)| match self.0.get(key) {
            Some((count, first)) => (count >= most).then(|| *first + WINDOW - now),
            None => (self.0.len() >= MOST_REMEMBERED).then_some(WINDOW),
        };
        limits.iter().filter_map(wait).max().map_or(Ok(()), Err)?;
        for (key, _) in limits {
            self.0.entry(key).or_insert((0, now)).0 += 1;
        }
        Ok(())
    }

    /// Takes back a try that succeeded.
    pub fn forgive(&mut self, name: &str, address: IpAddr) {
        for (key, _) in limits(name, address) {
            self.0.entry(key).and_modify(|(count, _)| *count = count.saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u8) -> IpAddr {
        [192, 0, 2, number].into()
    }

    fn allowed(tries: impl Iterator<Item = (String, u8)>) -> usize {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        tries.filter(|(name, from)| throttle.count(name, address(*from), now).is_ok()).count()
    }

    #[test]
    fn neither_many_names_nor_many_addresses_get_round_it() {
        assert_eq!(allowed((0..100).map(|_| ("root".into(), 1))), 5);
        assert_eq!(allowed((0..100).map(|from| ("root".into(), from))), 20);
        assert_eq!(allowed((0..100).map(|name| (name.to_string(), 1))), 50);
    }

    #[test]
    fn it_stops_one_address_for_a_minute_and_never_for_a_success() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for _ in 0..100 {
            assert_eq!(throttle.count("root", address(1), now), Ok(()));
            throttle.forgive("root", address(1));
        }
        while throttle.count("root", address(1), now).is_ok() {}
        assert_eq!(throttle.count("root", address(1), now + WINDOW / 2), Err(WINDOW / 2));
        assert_eq!(throttle.count("root", address(2), now), Ok(()));
        assert_eq!(throttle.count("root", address(1), now + WINDOW), Ok(()));
    }
}

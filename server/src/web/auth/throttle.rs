//! Rate limits for failed sign-ins. Failures from one address never block another address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use taskbell_core::name::digest;

const MINUTE: Duration = Duration::from_secs(60);

/// What failures are counted by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Network(IpAddr),
    /// A browser that has signed in under the name before.
    Device(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Limit {
    failures: u32,
    window: Duration,
}

const FOR_NAME_AND_SOURCE: Limit = Limit { failures: 5, window: MINUTE };
/// High, because all users behind a proxy share one network.
const FOR_NETWORK: Limit = Limit { failures: 50, window: MINUTE };
/// Blocks nobody by itself. Reaching it means that the name is being guessed, which activates the
/// next limit.
const FOR_NAME: Limit = Limit { failures: 20, window: Duration::from_secs(15 * 60) };
/// Still allows the real user a typo or two.
const FOR_GUESSED_NAME_AND_NETWORK: Limit = Limit { failures: 3, window: FOR_NAME.window };

/// A limit, with the name's digest, the source, or both.
type Key = (Limit, Option<String>, Option<Source>);

/// Counts failures. The map grows no faster than passwords are checked.
#[derive(Default)]
pub(super) struct Throttle(HashMap<Key, Failures>);

struct Failures {
    count: u32,
    first_at: Instant,
}

fn keys(name: &str, source: &Source) -> [Key; 4] {
    let name = Some(digest(&[name]));
    let source = Some(source.clone());
    [
        (FOR_NAME_AND_SOURCE, name.clone(), source.clone()),
        (FOR_NETWORK, None, source.clone()),
        (FOR_NAME, name.clone(), None),
        (FOR_GUESSED_NAME_AND_NETWORK, name, source),
    ]
}

impl Throttle {
    /// Returns the time to wait as an error if a limit blocks this sign-in.
    pub fn check(&self, name: &str, source: &Source, now: Instant) -> Result<(), Duration> {
        let [own, network, of_name, if_guessed] = keys(name, source).map(|key| {
            let failures = self.0.get(&key)?;
            let (limit, ..) = key;
            let left = (failures.first_at + limit.window).saturating_duration_since(now);
            (failures.count >= limit.failures && !left.is_zero()).then_some(left)
        });
        let wait = match source {
            Source::Device(_) => own,
            Source::Network(_) => own.max(network).max(of_name.min(if_guessed)),
        };
        wait.map_or(Ok(()), Err)
    }

    pub fn count_failure(&mut self, name: &str, source: &Source, now: Instant) {
        self.0.retain(|(limit, ..), failures| now < failures.first_at + limit.window);
        for key in keys(name, source) {
            self.0.entry(key).or_insert(Failures { count: 0, first_at: now }).count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u8) -> Source {
        Source::Network([192, 0, 2, number].into())
    }

    /// Returns how many of the guesses get past the throttle.
    fn guess(
        throttle: &mut Throttle,
        now: Instant,
        tries: impl Iterator<Item = (String, Source)>,
    ) -> usize {
        let is_checked = |(name, source): &(String, Source)| {
            let allowed = throttle.check(name, source, now);
            allowed.map(|()| throttle.count_failure(name, source, now)).is_ok()
        };
        tries.filter(is_checked).count()
    }

    #[test]
    fn one_source_is_blocked_for_a_minute() {
        let now = Instant::now();
        let names = (0..100).map(|name| (name.to_string(), address(1)));
        assert_eq!(guess(&mut Throttle::default(), now, names), 50);
        for source in [address(1), Source::Device("laptop".into())] {
            let mut throttle = Throttle::default();
            let tries = (0..100).map(|_| ("root".into(), source.clone()));
            assert_eq!(guess(&mut throttle, now, tries), 5);
            assert_eq!(throttle.check("root", &source, now + MINUTE / 2), Err(MINUTE / 2));
            assert_eq!(throttle.check("root", &source, now + MINUTE), Ok(()));
        }
    }

    #[test]
    fn many_addresses_get_few_guesses_each_and_block_nobody_else() {
        let mut throttle = Throttle::default();
        let now = Instant::now();
        let tries = || (0..1000).map(|index| ("root".into(), address((index % 100) as u8)));
        assert_eq!(guess(&mut throttle, now, tries()), 300);
        assert_eq!(guess(&mut throttle, now + 14 * MINUTE, tries()), 0);
        assert_eq!(throttle.check("root", &address(200), now), Ok(()));
        assert_eq!(throttle.check("root", &Source::Device("laptop".into()), now), Ok(()));
        assert_eq!(throttle.check("ann", &address(1), now), Ok(()));
        assert_eq!(throttle.check("root", &address(1), now + 15 * MINUTE), Ok(()));
    }
}

//! How often sign-ins may fail. Nobody is refused for failures from another address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use taskbell_core::name::digest;

const MINUTE: Duration = Duration::from_secs(60);

/// Whose failures count together.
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
/// High, since behind a proxy all users share it.
const FOR_NETWORK: Limit = Limit { failures: 50, window: MINUTE };
/// It refuses nobody, but puts the next limit in force.
const FOR_NAME: Limit = Limit { failures: 20, window: Duration::from_secs(15 * 60) };
/// Leaves the real user a mistake or two.
const FOR_GUESSED_NAME_AND_NETWORK: Limit = Limit { failures: 3, window: FOR_NAME.window };

/// With a name's digest, a source, or both.
type Key = (Limit, Option<String>, Option<Source>);

/// Failures, and when the first of them was. It grows no faster than passwords are checked.
#[derive(Default)]
pub(super) struct Throttle(HashMap<Key, (u32, Instant)>);

fn keys(name: &str, source: &Source) -> [Key; 4] {
    let (name, source) = (Some(digest(&[name])), Some(source.clone()));
    [
        (FOR_NAME_AND_SOURCE, name.clone(), source.clone()),
        (FOR_NETWORK, None, source.clone()),
        (FOR_NAME, name.clone(), None),
        (FOR_GUESSED_NAME_AND_NETWORK, name, source),
    ]
}

impl Throttle {
    /// Says how long a try must wait, if it must.
    pub fn allow(&self, name: &str, source: &Source, now: Instant) -> Result<(), Duration> {
        let [own, network, of_name, if_guessed] = keys(name, source).map(|key| {
            let (count, first) = self.0.get(&key)?;
            let left = (*first + key.0.window).saturating_duration_since(now);
            (*count >= key.0.failures && !left.is_zero()).then_some(left)
        });
        let wait = match source {
            Source::Device(_) => own,
            Source::Network(_) => own.max(network).max(of_name.min(if_guessed)),
        };
        wait.map_or(Ok(()), Err)
    }

    pub fn count_failure(&mut self, name: &str, source: &Source, now: Instant) {
        self.0.retain(|(limit, ..), (_, first)| now < *first + limit.window);
        for key in keys(name, source) {
            self.0.entry(key).or_insert((0, now)).0 += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u8) -> Source {
        Source::Network([192, 0, 2, number].into())
    }

    /// How many of the guesses are checked.
    fn guess(
        throttle: &mut Throttle,
        now: Instant,
        tries: impl Iterator<Item = (String, Source)>,
    ) -> usize {
        let is_checked = |(name, source): &(String, Source)| {
            let allowed = throttle.allow(name, source, now);
            allowed.map(|()| throttle.count_failure(name, source, now)).is_ok()
        };
        tries.filter(is_checked).count()
    }

    #[test]
    fn one_source_is_stopped_for_a_minute() {
        let now = Instant::now();
        let names = (0..100).map(|name| (name.to_string(), address(1)));
        assert_eq!(guess(&mut Throttle::default(), now, names), 50);
        for source in [address(1), Source::Device("laptop".into())] {
            let mut throttle = Throttle::default();
            let tries = (0..100).map(|_| ("root".into(), source.clone()));
            assert_eq!(guess(&mut throttle, now, tries), 5);
            assert_eq!(throttle.allow("root", &source, now + MINUTE / 2), Err(MINUTE / 2));
            assert_eq!(throttle.allow("root", &source, now + MINUTE), Ok(()));
        }
    }

    #[test]
    fn many_addresses_get_few_guesses_each_and_stop_nobody_else() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let tries = || (0..1000).map(|index| ("root".into(), address((index % 100) as u8)));
        assert_eq!(guess(&mut throttle, now, tries()), 300);
        assert_eq!(guess(&mut throttle, now + 14 * MINUTE, tries()), 0);
        assert_eq!(throttle.allow("root", &address(200), now), Ok(()));
        assert_eq!(throttle.allow("root", &Source::Device("laptop".into()), now), Ok(()));
        assert_eq!(throttle.allow("ann", &address(1), now), Ok(()));
        assert_eq!(throttle.allow("root", &address(1), now + 15 * MINUTE), Ok(()));
    }
}

//! Runs the crate's property tests, all with the same settings.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Every run tries the same cases, so a failure repeats without a file that records it.
const SEED: u64 = 1;

/// Calls `test` with `cases` values of `strategy`. If it panics, reports the smallest value found
/// that makes it panic. Returns each case's result, so that the caller can check what was covered.
#[track_caller]
pub(crate) fn check<S: Strategy, R>(
    cases: u32,
    strategy: S,
    test: impl Fn(S::Value) -> R,
) -> Vec<R> {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(SEED),
        failure_persistence: None,
        ..Config::default()
    };
    let results = RefCell::new(Vec::new());
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        let result = test(value);
        results.borrow_mut().push(result);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    results.into_inner()
}

/// Fails unless some case reached each of the `expected` situations, which spaces separate.
#[track_caller]
pub(crate) fn assert_reached<C: IntoIterator<Item = &'static str>>(cases: Vec<C>, expected: &str) {
    let reached: Vec<_> = cases.into_iter().flatten().collect();
    let missed: Vec<_> =
        expected.split_whitespace().filter(|name| !reached.contains(name)).collect();
    assert!(missed.is_empty(), "no case reached {missed:?}");
}

/// Like [`assert_reached`], but also fails if a case reached any other situation.
#[track_caller]
pub(crate) fn assert_reached_exactly<C: IntoIterator<Item = &'static str>>(
    cases: Vec<C>,
    expected: &str,
) {
    let reached: BTreeSet<_> = cases.into_iter().flatten().collect();
    assert_eq!(reached, expected.split_whitespace().collect());
}

//! `TaskToken`: the counter that fencing tokens are made from.
//!
//! Tokens come from a counter in the database, so they increase whatever any clock does. The
//! counter can go back when a dump is restored or a lagging replica is promoted, so each draw also
//! raises it to a value computed from the clocks. Tokens can decrease only if the counter and every
//! machine's clock go back together.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::db::Db;
use crate::store::Result;

const TABLE: &str = "TaskToken";
/// One number from the counter yields this many tokens.
const TOKENS_PER_DRAW: u64 = 1000;
/// 2025-01-01. With 4,000 numbers a second and 1,000 tokens for each, tokens stay below 2^53, and
/// so exact in any JSON parser, until 2096.
const EPOCH: Timestamp = Timestamp::constant(1_735_689_600, 0);
const MICROSECONDS_PER_NUMBER: u128 = 250;
/// A clock that gives a higher number is wrong, and following it would permanently use up the
/// range.
const MAX_FROM_CLOCK: u64 = 8_800_000_000_000;
/// How far the counter may fall behind the clocks: a tenth of a second, which is less than any
/// restore or failover takes. Raising it on every draw would cost statements, and make claims wait
/// for each other's rows.
const MAX_LAG: u64 = 400;

/// The highest number that this process has drawn, and when.
#[derive(Default)]
pub(crate) struct LastDraw(Mutex<Option<(u64, Instant)>>);

/// Returns the first of `TOKENS_PER_DRAW` fencing tokens, all above any drawn before.
pub(crate) async fn draw(db: &mut Db<'_>, last_draw: &LastDraw) -> Result<u64> {
    let last = last_draw.0.lock().unwrap().map(|(number, at)| (number, at.elapsed()));
    // The script ends in a SELECT, so the time can be added to it.
    let draw = format!("{}, {}", db.engine.draw_number(TABLE), db.engine.select_now());
    let mut row = db.script_row(&draw).await?;
    let mut number = row.int()?;
    if let Some(floor) = floor(number, [row.time()?, Timestamp::now()], last) {
        // Add a random amount, so that two workers that raise the counter together do not insert
        // the same row.
        let floor = floor + fastrand::u64(..MAX_LAG / 4);
        let raise = db.engine.raise_counter(TABLE, floor);
        number = db.script_row(format!("{raise}; {draw}")).await?.int()?;
    }
    let mut last = last_draw.0.lock().unwrap();
    *last = (*last).max(Some((number, Instant::now())));
    Ok(number * TOKENS_PER_DRAW)
}

fn numbers_in(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros() / MICROSECONDS_PER_NUMBER).unwrap_or(u64::MAX)
}

/// Returns the value to raise the counter to, if `drawn` shows that it is behind. `last` is this
/// process's highest earlier draw and its age.
fn floor(drawn: u64, clocks: [Timestamp; 2], last: Option<(u64, Duration)>) -> Option<u64> {
    let ages = clocks.into_iter().filter_map(|now| now.duration_since(EPOCH).try_into().ok());
    let by_clock =
        ages.map(numbers_in).filter(|number| *number <= MAX_FROM_CLOCK).max().unwrap_or(0);
    match last {
        // The counter went back. Other processes may have drawn since `last`, but no faster than
        // the clock's rate.
        Some((last, age)) if drawn <= last => Some(by_clock.max(last + numbers_in(age) + MAX_LAG)),
        _ => (drawn + MAX_LAG < by_clock).then_some(by_clock),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: i64) -> Timestamp {
        EPOCH + jiff::SignedDuration::from_secs(seconds)
    }

    #[test]
    fn the_counter_follows_the_later_clock_and_ignores_absurd_ones() {
        assert_eq!(floor(3, [after(10), after(20)], None), Some(80_000));
        assert_eq!(floor(79_700, [after(20), after(10)], None), None);
        assert_eq!(floor(3, [Timestamp::UNIX_EPOCH, after(10)], None), Some(40_000));
        assert_eq!(floor(3, [Timestamp::MAX, after(10)], None), Some(40_000));
        const { assert!((MAX_FROM_CLOCK + 1_000_000_000) * 1000 < 1 << 53) };
    }

    #[test]
    fn a_process_that_sees_the_counter_go_back_needs_no_clock() {
        let last = Some((900_000, Duration::from_secs(5)));
        assert_eq!(floor(900_001, [after(10); 2], last), None);
        assert_eq!(floor(800_000, [after(10); 2], last), Some(920_400));
    }
}

//! `TaskToken`: the counter that fencing tokens are made from.
//!
//! A counter in the database gives them, so they rise whatever any clock does. The counter goes
//! back when a dump is restored or a replica that lagged takes over, so each draw also keeps it up
//! with the clocks. To go back, the numbers need both faults at once, on every machine.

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
/// A clock that gives more is wrong, and would use up the numbers for good.
const MAX_FROM_CLOCK: u64 = 8_800_000_000_000;
/// How far the counter may fall behind: a tenth of a second, which no restore or failover beats.
/// Raising it for each draw would cost statements, and make claims wait for each other's rows.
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
        // At random, or two workers that raise it together would insert the same row.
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

/// What to raise the counter to, if `drawn` shows that it is behind. `last` has its age.
fn floor(drawn: u64, clocks: [Timestamp; 2], last: Option<(u64, Duration)>) -> Option<u64> {
    let ages = clocks.into_iter().filter_map(|now| now.duration_since(EPOCH).try_into().ok());
    let by_clock = ages.map(numbers_in).filter(|it| *it <= MAX_FROM_CLOCK).max().unwrap_or(0);
    match last {
        // Others have drawn since, though no faster than a clock counts.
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

//! The life of a round, as pure functions. The store locks rows, passes them to a rule, and writes
//! the [`Changes`] that the rule produces.
//!
//! A run goes through [`open`], [`claim`] and [`finish`]. [`reconcile`] applies edits to an open
//! round, and [`expire`] detects leases that are no longer renewed.

mod advance;
mod ancestry;
pub mod backfill;
mod changes;
pub mod claim;
pub mod clock_jumps;
#[cfg(feature = "scheduler")]
mod dependencies;
pub mod early;
mod edits;
#[cfg(feature = "scheduler")]
pub mod expire;
mod finish;
mod fire_times;
pub mod limits;
mod links;
#[cfg(test)]
mod model;
#[cfg(feature = "scheduler")]
pub mod new_runs;
#[cfg(feature = "scheduler")]
mod open;
mod overdue;
#[cfg(feature = "scheduler")]
mod periods;
mod reconcile;
#[cfg(feature = "scheduler")]
mod requested;
mod round;
mod round_end;
mod routing;
pub mod snapshot;
mod split;
mod startable;
#[cfg(test)]
mod tests;
mod too_late;
#[cfg(feature = "scheduler")]
pub mod turns;
#[cfg(feature = "admin")]
mod upcoming;
mod wait;

pub use self::ancestry::Ancestry;
#[cfg(feature = "admin")]
pub use self::ancestry::in_a_cycle;
pub use self::changes::Changes;
#[cfg(feature = "scheduler")]
pub use self::dependencies::{Child, Triggered, trigger};
pub use self::edits::redefined;
pub use self::finish::{Ending, Report, finish};
pub use self::links::LinkState;
#[cfg(feature = "scheduler")]
pub use self::links::{Link, await_parents, ignores_parents, stop_awaiting_parents};
#[cfg(feature = "scheduler")]
pub use self::open::{Need, open};
pub use self::overdue::Overdue;
#[cfg(feature = "scheduler")]
pub use self::reconcile::needs_reconciling;
pub use self::reconcile::reconcile;
#[cfg(feature = "scheduler")]
pub use self::requested::{Requested, open_requested};
pub use self::round_end::{LinkEvent, Recording, RoundEnd};
pub use self::split::{Part, Split};
#[cfg(feature = "admin")]
pub use self::upcoming::{next_run, upcoming};
pub use self::wait::{Waited, wait};

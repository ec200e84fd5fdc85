//! Sharing the machine between tests, each of which has a thread of its own.

use std::cell::RefCell;

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static MACHINE: RwLock<()> = RwLock::const_new(());

enum Claim {
    Share { _held: RwLockReadGuard<'static, ()> },
    Whole { _held: RwLockWriteGuard<'static, ()> },
}

thread_local! {
    /// Ends with the thread, and so with the test.
    static CLAIM: RefCell<Option<Claim>> = const { RefCell::new(None) };
}

/// Waits while another test has the machine to itself. Making a database calls it.
pub async fn share() {
    // Not the lock's own queue: a test that asks twice at once would wait there for itself.
    while CLAIM.with_borrow(Option::is_none) {
        match MACHINE.try_read() {
            Ok(_held) => CLAIM.set(Some(Claim::Share { _held })),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
        }
    }
}

/// For a test whose premise is that the services answer promptly.
pub async fn have_alone() {
    CLAIM.take();
    let _held = MACHINE.write().await;
    CLAIM.set(Some(Claim::Whole { _held }));
}

//! A lock that lets a timing-sensitive test have the machine to itself. It relies on each test
//! having its own thread.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

const RETRY_INTERVAL: Duration = Duration::from_millis(50);

static MACHINE: RwLock<()> = RwLock::const_new(());

enum Guard {
    Shared { _held: RwLockReadGuard<'static, ()> },
    Exclusive { _held: RwLockWriteGuard<'static, ()> },
}

thread_local! {
    /// The lock that this test holds. It is released when the test's thread ends.
    static GUARD: RefCell<Option<Guard>> = const { RefCell::new(None) };
}

/// Waits while another test has exclusive use of the machine. `Database::empty` calls this.
pub async fn share() {
    while !try_share() {
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// The blocking version of `share`, for code that starts services.
pub fn share_blocking() {
    while !try_share() {
        std::thread::sleep(RETRY_INTERVAL);
    }
}

/// Does not wait in the lock's queue, where a test that asks twice concurrently could deadlock with
/// itself.
fn try_share() -> bool {
    GUARD.with_borrow(Option::is_some)
        || MACHINE.try_read().map(|_held| GUARD.set(Some(Guard::Shared { _held }))).is_ok()
}

/// Waits for exclusive use of the machine, for a test that needs the services to answer quickly.
pub async fn take_exclusive() {
    GUARD.take();
    let _held = MACHINE.write().await;
    GUARD.set(Some(Guard::Exclusive { _held }));
}

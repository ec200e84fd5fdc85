//! One conformance suite for every kind of lock.

mod clocks;
mod faults;
mod sharing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use taskbell_backends::lock::{self, LockGrant, LockScope, Locks};
use taskbell_backends::store::{Store, StoreOptions, TableLocks};
use taskbell_core::name::Name;

use crate::services::{Database, Engine, eventually, redis_url, unique_name, zookeeper_url};

/// A TTL that outlasts any test.
const LONG: Duration = Duration::from_secs(60);
/// A TTL for tests that wait for expiry. A third of it is enough for a call, even on a busy
/// machine.
const SHORT: Duration = Duration::from_secs(4);

/// A private set of mutexes.
trait Rig {
    /// Returns the lock client of one more worker of the same app.
    async fn worker(&self, ttl: Duration) -> Arc<dyn Locks>;
}

/// A namespace in Redis or ZooKeeper.
struct Service {
    url: String,
    namespace: String,
}

impl Service {
    fn at(url: String) -> Self {
        Self { url, namespace: unique_name() }
    }

    fn open(&self, url: &str, app: &str, ttl: Duration) -> Arc<dyn Locks> {
        let scope = LockScope { namespace: self.namespace.clone(), app: app.into(), ttl };
        lock::open(&url.into(), scope).unwrap()
    }
}

impl Rig for Service {
    async fn worker(&self, ttl: Duration) -> Arc<dyn Locks> {
        self.open(&self.url, "shop", ttl)
    }
}

/// The lock table in an app's database.
struct Table(Database);

impl Table {
    async fn on(engine: Engine) -> Self {
        Self(crate::store::schema::migrated(engine).await)
    }
}

impl Rig for Table {
    async fn worker(&self, ttl: Duration) -> Arc<dyn Locks> {
        let url = self.0.url.as_str().into();
        let store = Store::open(&url, None, StoreOptions::new(2, ttl)).await.unwrap();
        Arc::new(TableLocks::new(store, ttl))
    }
}

macro_rules! cases {
    ($rig:expr; $($module:ident :: $case:ident),+ $(,)?) => {$(
        #[tokio::test]
        async fn $case() {
            $module::$case($rig).await;
        }
    )+};
}

/// `lock_suite!(name, rig)` defines the tests for any `Rig`. With `service`, it adds those that
/// apply only to a `Service`.
macro_rules! lock_suite {
    ($name:ident, service $url:expr) => {
        lock_suite!($name, Service::at($url), cases! { Service::at($url);
            sharing::apps_share_a_lock_and_namespaces_do_not,
            sharing::an_app_that_keeps_asking_gets_the_next_turn,
            sharing::an_unused_turn_expires,
            sharing::checking_whether_a_lock_is_free_reserves_no_turn,
            sharing::busy_apps_starve_nobody,
            faults::a_lock_outlasts_a_short_outage,
            faults::a_holder_that_is_cut_off_loses_its_lock_and_recovers,
            faults::an_unresponsive_service_is_an_error_and_leaves_no_lock,
            faults::a_lock_outlives_the_runtime_that_asked_for_it,
        });
    };
    ($name:ident, $rig:expr $(, $more:item)?) => {
        mod $name {
            use super::*;

            cases! { $rig;
                super::a_lock_has_one_holder_until_it_is_released,
                super::any_text_names_a_lock_of_its_own,
                super::contenders_never_overlap,
                super::a_lock_lasts_only_while_it_is_renewed,
                super::a_late_renewal_or_release_leaves_the_next_holder_alone,
                super::a_lock_that_is_taken_over_belongs_only_to_the_new_holder,
                super::a_cancelled_call_leaves_no_permanent_lock,
            }
            $($more)?
        }
    };
}

lock_suite!(mysql_table, Table::on(Engine::MySql).await);
lock_suite!(postgres_table, Table::on(Engine::Postgres).await);
lock_suite!(sqlite_table, Table::on(Engine::Sqlite).await);
lock_suite!(redis, service redis_url());
lock_suite!(zookeeper, service zookeeper_url());

async fn a_lock_that_is_taken_over_belongs_only_to_the_new_holder(rig: impl Rig) {
    let (first, second) = (rig.worker(LONG).await, rig.worker(LONG).await);
    let before = take(&*first, &mutex_name()).await;
    let after = second.take_over(&before).await.unwrap().unwrap();
    assert_eq!(second.take_over(&before).await.unwrap(), None);
    assert_eq!(first.renew(std::slice::from_ref(&before)).await.unwrap(), [false]);
    first.release(&before).await.unwrap();
    assert!(!first.is_free(&mutex_name()).await.unwrap());
    assert_eq!(second.renew(std::slice::from_ref(&after)).await.unwrap(), [true]);
    second.release(&after).await.unwrap();
    assert_eq!(first.take_over(&after).await.unwrap(), None);
    take(&*first, &mutex_name()).await;
}

fn mutex_name() -> Name {
    Name::fold("ledger")
}

async fn take(locks: &dyn Locks, mutex: &Name) -> LockGrant {
    locks.try_lock(mutex).await.unwrap().expect("the lock is free")
}

async fn wait_for(locks: &dyn Locks, mutex: &Name) -> LockGrant {
    eventually("the lock is free", async || locks.try_lock(mutex).await.ok().flatten()).await
}

async fn is_refused(locks: &dyn Locks, mutex: &Name) -> bool {
    locks.try_lock(mutex).await.unwrap().is_none()
}

async fn a_lock_has_one_holder_until_it_is_released(rig: impl Rig) {
    let (first, second) = (rig.worker(LONG).await, rig.worker(LONG).await);
    assert!(second.is_free(&mutex_name()).await.unwrap());
    let held = take(&*first, &mutex_name()).await;
    for locks in [&first, &second] {
        assert!(is_refused(&**locks, &Name::fold(" LEDGER ")).await);
        assert!(!locks.is_free(&mutex_name()).await.unwrap());
    }
    assert!(first.validity() <= LONG && !first.validity().is_zero());

    first.release(&held).await.unwrap();
    assert!(second.is_free(&mutex_name()).await.unwrap());
    assert_ne!(take(&*second, &mutex_name()).await.owner, held.owner);
}

async fn any_text_names_a_lock_of_its_own(rig: impl Rig) {
    let (first, second) = (rig.worker(LONG).await, rig.worker(LONG).await);
    let long = "账".repeat(taskbell_core::limits::MUTEX_CHARS);
    let texts = ["a", "a/b", "/a", "..", "}", "{a}", "😀", "😁", "对账", "a b", "'\"\\%", &long];
    let mut held = Vec::new();
    for mutex in texts.map(Name::fold) {
        held.push(take(&*first, &mutex).await);
        assert!(is_refused(&*second, &mutex).await, "{mutex}");
    }
    first.release(&held[1]).await.unwrap();
    let expected: Vec<_> = (0..held.len()).map(|index| index != 1).collect();
    assert_eq!(first.renew(&held).await.unwrap(), expected);
    assert!(first.renew(&[]).await.unwrap().is_empty());
}

async fn contenders_never_overlap(rig: impl Rig) {
    let (workers, inside) =
        (join_all((0..4).map(|_| rig.worker(LONG))).await, AtomicBool::new(false));
    let contend = async |locks: &Arc<dyn Locks>| {
        for _ in 0..10 {
            let held = wait_for(&**locks, &mutex_name()).await;
            assert!(!inside.swap(true, Ordering::SeqCst));
            assert_eq!(locks.renew(std::slice::from_ref(&held)).await.unwrap(), [true]);
            inside.store(false, Ordering::SeqCst);
            locks.release(&held).await.unwrap();
        }
    };
    join_all(workers.iter().chain(&workers).map(contend)).await;
}

async fn a_lock_lasts_only_while_it_is_renewed(rig: impl Rig) {
    let (holder, rival) = (rig.worker(SHORT).await, rig.worker(LONG).await);
    let kept = wait_for(&*holder, &Name::fold("kept")).await;
    let sent = Instant::now();
    let unrenewed = take(&*holder, &mutex_name()).await;
    eventually("the neglected lock is free", async || {
        let _ = holder.renew(std::slice::from_ref(&kept)).await;
        rival.try_lock(&mutex_name()).await.unwrap()
    })
    .await;
    assert!(sent.elapsed() >= holder.validity());
    assert!(is_refused(&*rival, &kept.mutex).await);
    assert_eq!(holder.renew(&[unrenewed, kept]).await.unwrap(), [false, true]);
}

async fn a_late_renewal_or_release_leaves_the_next_holder_alone(rig: impl Rig) {
    let (first, second) = (rig.worker(SHORT).await, rig.worker(LONG).await);
    let released = wait_for(&*first, &mutex_name()).await;
    first.release(&released).await.unwrap();
    let expired = take(&*first, &mutex_name()).await;
    first.release(&released).await.unwrap();
    assert!(is_refused(&*second, &mutex_name()).await);

    let next = wait_for(&*second, &mutex_name()).await;
    assert_eq!(first.renew(&[released, expired.clone()]).await.unwrap(), [false, false]);
    first.release(&expired).await.unwrap();
    assert_eq!(second.renew(&[next]).await.unwrap(), [true]);
}

async fn a_cancelled_call_leaves_no_permanent_lock(rig: impl Rig) {
    let (impatient, rival) = (rig.worker(SHORT).await, rig.worker(LONG).await);
    let mutexes: Vec<_> = (0..10).map(|index| Name::fold(&index.to_string())).collect();
    for (millis, mutex) in (0..).zip(&mutexes) {
        let _ =
            tokio::time::timeout(Duration::from_millis(millis), impatient.try_lock(mutex)).await;
    }
    for mutex in &mutexes {
        wait_for(&*rival, mutex).await;
    }
    wait_for(&*impatient, &mutex_name()).await;
}

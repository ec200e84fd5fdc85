//! Locks when the clock of the database or of Redis jumps.

use std::slice::from_ref;
use std::time::Instant;

use super::{Rig, SHORT, Service, Table, is_refused, ledger, take, wait_for};
use crate::runs::mutexes::own_redis::OwnRedis;
use crate::services::{Database, eventually};
use crate::support::own_stack::OwnStack;

#[tokio::test]
async fn a_lock_in_the_table_lasts_its_length_however_the_clock_steps() {
    let (stack, [url]) = OwnStack::start(&["--clock"], ["mysql"]);
    let table = Table(Database::at(format!("{url}/shop")));
    taskbell_migrations::migrate(&table.0.url, None).await.unwrap();
    a_lock_lasts_its_length(table, async |seconds| stack.step_clock(seconds).await).await;
}

#[tokio::test]
async fn a_lock_in_redis_lasts_its_length_however_the_clock_steps() {
    let redis = OwnRedis::with_own_clock().await;
    let step_clock = async |seconds| {
        redis.run("SET witness 1 EX 20").await;
        redis.set_clock(seconds);
        let left: i64 = redis.run("TTL witness").await.trim().parse().unwrap();
        assert!(!(0..=20).contains(&left), "its clock did not step");
    };
    a_lock_lasts_its_length(Service::at(redis.url()), step_clock).await;
}

async fn a_lock_lasts_its_length(rig: impl Rig, step_clock: impl AsyncFn(i64)) {
    let (holder, rival) = (rig.worker(5 * SHORT).await, rig.worker(SHORT).await);
    let held = take(&*holder, &ledger()).await;
    assert!(is_refused(&*rival, &ledger()).await);

    step_clock(30).await;
    for locks in [&rival, &rig.worker(SHORT).await] {
        assert!(!locks.is_free(&ledger()).await.unwrap());
        assert!(is_refused(&**locks, &ledger()).await);
    }
    assert_eq!(holder.renew(from_ref(&held)).await.unwrap(), [true]);
    holder.release(&held).await.unwrap();

    let sent = Instant::now();
    wait_for(&*rival, &ledger()).await;
    step_clock(-3600).await;
    let next = async || holder.try_lock(&ledger()).await.unwrap();
    eventually("the neglected lock is free", next).await;
    assert!(sent.elapsed() >= SHORT);
}

//! Locks when the clock of the database or of Redis jumps.

use std::slice::from_ref;
use std::time::Instant;

use super::{Rig, SHORT, Service, Table, is_refused, mutex_name, take, wait_for};
use crate::on_each_server_engine;
use crate::services::{Engine, eventually};
use crate::support::own_redis::OwnRedis;
use crate::support::own_stack::OwnStack;

on_each_server_engine!(a_lock_in_the_table_keeps_its_ttl_when_the_clock_jumps);

async fn a_lock_in_the_table_keeps_its_ttl_when_the_clock_jumps(engine: Engine) {
    let (stack, db) = OwnStack::with_clock(engine);
    let table = Table(db);
    taskbell_migrations::migrate(&table.0.url, None).await.unwrap();
    a_lock_keeps_its_ttl(table, async |seconds| stack.jump_clock(seconds).await).await;
}

#[tokio::test]
async fn a_lock_in_redis_keeps_its_ttl_when_the_clock_jumps() {
    let redis = OwnRedis::with_own_clock().await;
    let jump_clock = async |seconds| {
        redis.run("SET witness 1 EX 20").await;
        redis.set_clock(seconds);
        let left: i64 = redis.run("TTL witness").await.trim().parse().unwrap();
        assert!(!(0..=20).contains(&left), "Redis's clock did not jump");
    };
    a_lock_keeps_its_ttl(Service::at(redis.url()), jump_clock).await;
}

async fn a_lock_keeps_its_ttl(rig: impl Rig, jump_clock: impl AsyncFn(i64)) {
    let (holder, rival) = (rig.worker(5 * SHORT).await, rig.worker(SHORT).await);
    let held = take(&*holder, &mutex_name()).await;
    assert!(is_refused(&*rival, &mutex_name()).await);

    jump_clock(30).await;
    for locks in [&rival, &rig.worker(SHORT).await] {
        assert!(!locks.is_free(&mutex_name()).await.unwrap());
        assert!(is_refused(&**locks, &mutex_name()).await);
    }
    assert_eq!(holder.renew(from_ref(&held)).await.unwrap(), [true]);
    holder.release(&held).await.unwrap();

    let sent = Instant::now();
    wait_for(&*rival, &mutex_name()).await;
    jump_clock(-3600).await;
    let next = async || holder.try_lock(&mutex_name()).await.unwrap();
    eventually("the neglected lock is free", next).await;
    assert!(sent.elapsed() >= SHORT);
}

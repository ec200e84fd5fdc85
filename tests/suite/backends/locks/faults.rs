//! Locks when their service cannot be reached.

use std::slice::from_ref;
use std::time::Instant;

use taskbell_core::name::Name;

use super::{LONG, Rig, SHORT, Service, is_refused, mutex_name, take, wait_for};
use crate::proxy::Proxy;
use crate::services::eventually;

pub async fn a_lock_outlasts_a_short_outage(service: Service) {
    let proxy = Proxy::to(&service.url).await;
    let (holder, rival) = (service.open(&proxy.url, "shop", LONG), service.worker(LONG).await);
    let held = take(&*holder, &mutex_name()).await;
    proxy.cut();
    let error = holder.renew(from_ref(&held)).await.unwrap_err().to_string();
    assert!(error.starts_with("lock_url: ") && error.contains(" at 127.0.0.1:"), "{error}");
    assert!(is_refused(&*rival, &mutex_name()).await);

    proxy.restore();
    let renewed =
        eventually("the lock service answers", async || holder.renew(from_ref(&held)).await.ok())
            .await;
    assert_eq!(renewed, [true]);
    holder.release(&held).await.unwrap();
    take(&*rival, &mutex_name()).await;
}

/// To the service, a cut looks like a killed holder, and a stall looks like a frozen one.
pub async fn a_holder_that_is_cut_off_loses_its_lock_and_recovers(service: Service) {
    let proxy = Proxy::to(&service.url).await;
    let (holder, rival) = (service.open(&proxy.url, "shop", SHORT), service.worker(LONG).await);
    proxy.cut();
    assert!(holder.try_lock(&Name::fold("never connected")).await.is_err());
    proxy.restore();

    for fault in [Proxy::cut, Proxy::stall, Proxy::cut] {
        let lost = wait_for(&*holder, &mutex_name()).await;
        let sent = Instant::now();
        assert_eq!(holder.renew(from_ref(&lost)).await.unwrap(), [true]);
        fault(&proxy);
        let next = wait_for(&*rival, &mutex_name()).await;
        assert!((holder.validity()..SHORT * 5).contains(&sent.elapsed()), "{:?}", sent.elapsed());

        proxy.restore();
        let answer = eventually("the lock service answers", async || {
            holder.renew(from_ref(&lost)).await.ok()
        });
        assert_eq!(answer.await, [false]);
        let _ = holder.release(&lost).await;
        assert_eq!(rival.renew(from_ref(&next)).await.unwrap(), [true]);
        rival.release(&next).await.unwrap();
    }
    wait_for(&*holder, &mutex_name()).await;
}

pub async fn an_unresponsive_service_is_an_error_and_leaves_no_lock(service: Service) {
    let proxy = Proxy::to(&service.url).await;
    let (holder, rival) = (service.open(&proxy.url, "shop", SHORT), service.worker(LONG).await);
    let (held, other) = (wait_for(&*holder, &mutex_name()).await, Name::fold("other"));
    proxy.stall();
    let (taken, free, renewed, released) = tokio::join!(
        holder.try_lock(&other),
        holder.is_free(&other),
        holder.renew(from_ref(&held)),
        holder.release(&held)
    );
    assert!(taken.is_err() && free.is_err() && released.is_err());
    assert!(!renewed.is_ok_and(|renewed| renewed[0]));

    proxy.restore();
    wait_for(&*holder, &Name::fold("afterwards")).await;
    wait_for(&*rival, &other).await;
    wait_for(&*rival, &mutex_name()).await;
}

/// A worker takes a lock on one runtime, which a handler may block, and renews it on another.
pub async fn a_lock_outlives_the_runtime_that_asked_for_it(service: Service) {
    let locks = service.worker(LONG).await;
    let elsewhere = locks.clone();
    let held = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(take(&*elsewhere, &mutex_name()))
    });
    assert_eq!(locks.renew(&[held.await.unwrap()]).await.unwrap(), [true]);
}

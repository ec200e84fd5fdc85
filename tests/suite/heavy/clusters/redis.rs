//! Locks under Redis Sentinel and in a Redis Cluster.

use std::time::Instant;

use taskbell_tests::stack::{addresses, with_addresses};

use super::{LEASE, NAMESPACE, Worker, assert_line, doctor, refusal};
use crate::services::eventually;
use crate::support::own_stack::OwnStack;

struct Redis {
    stack: OwnStack,
    service: &'static str,
    url: String,
    /// Workers of two apps. The second lists the addresses in another order.
    shop: Worker,
    depot: Worker,
}

impl Redis {
    async fn start(service: &'static str) -> Self {
        let (stack, [url]) = OwnStack::start(&[], [service]);
        let reversed: Vec<_> = addresses(&url).into_iter().rev().collect();
        let shop = Worker::start(&with_addresses(&url, &addresses(&url)), "shop").await;
        let depot = Worker::start(&with_addresses(&url, &reversed), "depot").await;
        assert_eq!(shop.epoch().await, depot.epoch().await);
        Self { stack, service, url, shop, depot }
    }

    async fn run(&self, verb: &str) -> String {
        self.stack.run(&[verb, self.service]).await
    }

    async fn control(&self, verb: &str, node: &str) {
        self.stack.run(&[verb, self.service, node]).await;
    }

    async fn cli(&self, node: &str, command: &str) -> String {
        let arguments = ["redis-cli", self.service, node].into_iter().chain(command.split(' '));
        self.stack.run(&Vec::from_iter(arguments)).await
    }

    /// The shop takes a lock that no replica hears of, and keeps renewing it through a failover. The
    /// depot may get that lock only once the shop's last renewal has run out.
    async fn a_lost_lock_has_no_second_holder(&self) {
        self.shop.lock("the service is open").await;
        let old = self.run("leader").await;
        self.run("cut-replicas").await;
        let mut confirmed = Instant::now();
        let held = self.shop.lock("ledger").await;
        let renewing = async {
            loop {
                let sent = Instant::now();
                if self.shop.renew(&held).await == Some(true) {
                    confirmed = sent;
                }
                tokio::time::sleep(LEASE / 100).await;
            }
        };
        let taking = async {
            self.run("promote").await;
            eventually("a new master", async || (self.run("leader").await != old).then_some(()))
                .await;
            // A new worker has no connection to the old master.
            Worker::start(&self.url, "depot").await.lock("ledger").await;
            Instant::now()
        };
        let taken = tokio::select! { taken = taking => taken, () = renewing => unreachable!() };
        assert!(taken >= confirmed + LEASE, "only {:?} after a renewal", taken - confirmed);
        assert_ne!(self.shop.renew(&held).await, Some(true));
        if self.service == "redis-sentinel" {
            assert!(self.cli(&old, "role").await.starts_with("master"));
        }
        self.run("rejoin").await;
    }

    /// Returns the node that was lost.
    async fn locks_return_without_the_master(&self, verb: &str) -> String {
        let old = self.run("leader").await;
        eventually("the master has a replica", async || {
            self.cli(&old, "info replication").await.contains("state=online").then_some(())
        })
        .await;
        let epoch = self.shop.epoch().await;
        self.control(verb, &old).await;
        let held = self.depot.lock(verb).await;
        assert_ne!(self.shop.epoch().await, epoch);
        assert_eq!(self.depot.renew(&held).await, Some(true));
        assert_eq!(self.shop.try_lock(verb).await, None);
        old
    }
}

#[tokio::test]
async fn sentinels_fail_over_without_a_second_holder() {
    let redis = Redis::start("redis-sentinel").await;
    let url = &redis.url;
    for (from, to, cause) in [
        ("sentinelPassword=", "sentinelPassword=hunter2", "check sentinelPassword"),
        ("://:", "://:hunter2", "the master 127.0.0.1:"),
        ("#locks", "#hunter2", "No such master"),
    ] {
        let error = refusal(&url.replacen(from, to, 1)).await;
        assert!(error.contains(cause), "{to}: {error}");
    }
    assert_eq!(redis.cli("1", &format!("-n 2 exists {NAMESPACE}:locks")).await, "1");

    redis.a_lost_lock_has_no_second_holder().await;
    let old = redis.locks_return_without_the_master("kill").await;
    redis.control("start", &old).await;

    // One address is enough to find the other sentinels, and then need not stay up.
    let first = ([127, 0, 0, 1], redis.stack.port("redis-sentinel-s1")).into();
    let lone = Worker::start(&with_addresses(url, &[first]), "lone").await;
    redis.control("kill", "s1").await;
    let report = doctor(&[("TASKBELL_LOCK_URL", url)]).await;
    assert_line(&report, "ok", &["took and released"]);
    assert_line(&report, "warning", &[&first.to_string(), "cannot be used"]);
    lone.lock("with two sentinels").await;
    redis.control("kill", "s2").await;
    assert!(refusal(url).await.contains("no majority of the 3 sentinels"));
}

#[tokio::test]
async fn a_cluster_reshards_and_fails_over_without_a_second_holder() {
    let redis = Redis::start("redis-cluster").await;
    let one = with_addresses(&redis.url, &addresses(&redis.url)[..1]);
    assert!(refusal(&one.replace("redis-cluster", "redis")).await.contains("redis-cluster://"));
    Worker::start(&one, "lone").await.lock("found from one seed").await;

    a_lock_moves_with_its_slot(&redis).await;
    redis.a_lost_lock_has_no_second_holder().await;
    redis.locks_return_without_the_master("freeze").await;
    let report = doctor(&[("TASKBELL_LOCK_URL", &redis.url)]).await;
    assert_line(&report, "ok", &["took and released"]);
    assert_line(&report, "warning", &["127.0.0.1:", "cannot be used"]);
    assert_line(&report, "warning", &["no replica"]);
}

async fn a_lock_moves_with_its_slot(redis: &Redis) {
    let source = redis.run("leader").await;
    let target = if source == "1" { "2" } else { "1" };
    let slot = redis.cli("1", &format!("cluster keyslot {NAMESPACE}")).await;
    let source_id = redis.cli(&source, "cluster myid").await;
    let target_id = redis.cli(target, "cluster myid").await;
    let password = redis.cli(target, "config get requirepass").await;
    let migrate = format!(
        "migrate 127.0.0.1 {} {{{NAMESPACE}}}:locks 0 30000 auth {}",
        redis.stack.port(&format!("redis-cluster-{target}")),
        password.lines().last().unwrap()
    );
    let assign = format!("cluster setslot {slot} node {target_id}");
    let held = redis.shop.lock("moved").await;
    let is_still_held = async |when: &str| {
        assert_eq!(redis.shop.renew(&held).await, Some(true), "{when}");
        let taken = redis.depot.locks.try_lock(&held.mutex).await;
        assert_eq!(taken.unwrap(), None, "{when}");
    };
    for (node, command) in [
        (target, format!("cluster setslot {slot} importing {source_id}")),
        (&source, format!("cluster setslot {slot} migrating {target_id}")),
        (&source, migrate),
    ] {
        assert_eq!(redis.cli(node, &command).await, "OK");
        is_still_held(&command[..20]).await;
    }
    // The source keeps the slot while it has a key in it. The depot's wait has made one.
    eventually("the slot is given away", async || {
        assert_eq!(redis.shop.renew(&held).await, Some(true));
        let keys = redis.cli(&source, &format!("cluster countkeysinslot {slot}")).await;
        (keys == "0").then_some(())
    })
    .await;
    for node in [target, &source] {
        assert_eq!(redis.cli(node, &assign).await, "OK");
    }
    is_still_held("after the move").await;
    assert_eq!(redis.run("leader").await, target);
}

//! Locks in a ZooKeeper ensemble with logins and TLS.

use std::net::SocketAddr;

use taskbell_tests::stack::{addresses, node_at, with_addresses};

use super::{Worker, assert_line, doctor, refusal};
use crate::services::{eventually, zookeeper_url};
use crate::support::own_stack::OwnStack;

const SERVICE: &str = "zookeeper-ensemble";

#[tokio::test]
async fn an_ensemble_admits_only_its_user_and_survives_its_leader() {
    let (stack, [url]) = OwnStack::start(&[], [SERVICE]);
    let shop = Worker::start(&url, "shop").await;
    let reversed: Vec<_> = addresses(&url).into_iter().rev().collect();
    let depot = Worker::start(&with_addresses(&url, &reversed), "depot").await;
    assert_eq!(shop.epoch().await, depot.epoch().await);
    let report = doctor(&[("TASKBELL_LOCK_URL", &url)]).await;
    assert_line(&report, "ok", &["3 of 3 servers", "only with a login"]);

    others_are_refused(&url).await;
    let as_other = format!("zks://other:other@{}", url.split_once('@').unwrap().1);
    let own_namespace = [("TASKBELL_LOCK_URL", &*as_other), ("TASKBELL_NAMESPACE", "theirs")];
    assert_line(&doctor(&own_namespace).await, "ok", &["took and released"]);
    certificates_are_checked(&stack, &url).await;
    a_login_closes_nodes_that_were_open(&stack).await;

    for (verb, undo) in [("freeze", "thaw"), ("kill", "start")] {
        let held = shop.lock(verb).await;
        let old = stack.run(&["leader", SERVICE]).await;
        stack.run(&[verb, SERVICE, &old]).await;
        assert_ne!(stack.run(&["leader", SERVICE]).await, old);
        depot.lock(&format!("after {verb}")).await;
        // The shop may have lost its lock meanwhile, but the two never both have it.
        let is_taken = depot.try_lock(verb).await.is_some();
        let is_kept = eventually("a renewal is answered", async || shop.renew(&held).await).await;
        assert!(!(is_taken && is_kept));
        if verb == "kill" {
            let lost = reversed.iter().find(|address| node_at(&url, **address) == old).unwrap();
            let report = doctor(&[("TASKBELL_LOCK_URL", &url)]).await;
            assert_line(&report, "ok", &["took and released"]);
            assert_line(&report, "warning", &[&lost.to_string(), "cannot be used"]);
        }
        stack.run(&[undo, SERVICE, &old]).await;
    }
}

/// Each of these has the same client certificate as the workers.
async fn others_are_refused(url: &str) {
    let after_login = url.split_once('@').unwrap().1;
    for (other, cause) in [
        (format!("zks://taskbell:hunter2@{after_login}"), "authentication failed"),
        (format!("zks://other:other@{after_login}"), "not authorized"),
        (url.replace("auth=sasl", "auth=digest"), "not authorized"),
        (format!("zks://{}", after_login.replace("auth=sasl", "auth=x509")), "not authorized"),
        (format!("zks://{}", after_login.replace("auth=sasl&", "")), "not authorized"),
    ] {
        let error = refusal(&other).await;
        assert!(error.contains(cause), "{other}: {error}");
    }
}

async fn certificates_are_checked(stack: &OwnStack, url: &str) {
    let (without_certificate, _) = url.split_once("&ssl-cert").unwrap();
    for (other, cause) in [
        (url.replace("127.0.0.1", "localhost"), "not valid for name \"localhost\""),
        (url.replace("ca.pem", "stranger.pem"), "UnknownIssuer"),
        (url.replace("ca.pem", "missing.pem"), "cannot read ssl-ca"),
        (without_certificate.to_owned(), "accepts ssl-cert"),
    ] {
        let error = refusal(&other).await;
        assert!(error.contains(cause), "{other}: {error}");
    }
    let authority = url.split_once("ssl-ca=").unwrap().1.split('&').next().unwrap();
    let by_system = url.replace(&format!("&ssl-ca={authority}"), "");
    let report = doctor(&[("TASKBELL_LOCK_URL", &by_system), ("SSL_CERT_FILE", authority)]).await;
    assert_line(&report, "ok", &["took and released"]);

    let by_certificate = format!("zks://{}", url.split_once('@').unwrap().1)
        .replace("taskbell-test?auth=sasl", "certified?auth=x509");
    Worker::start(&by_certificate, "shop").await;
    let plain = with_addresses("zk://hosts/certified", &plain_addresses(stack));
    assert!(refusal(&plain).await.contains("not authorized"));
}

fn plain_addresses(stack: &OwnStack) -> [SocketAddr; 3] {
    [1, 2, 3].map(|node| {
        SocketAddr::from(([127, 0, 0, 1], stack.port(&format!("{SERVICE}-plain-{node}"))))
    })
}

async fn a_login_closes_nodes_that_were_open(stack: &OwnStack) {
    let plain = plain_addresses(stack);
    let open = with_addresses("zk://hosts/upgraded", &plain);
    let closed = open.replace("://", "://me:p%2Fw:d,@");
    let epoch = Worker::start(&open, "shop").await.epoch().await;
    let report = doctor(&[("TASKBELL_LOCK_URL", &closed)]).await;
    assert_line(&report, "warning", &["any client may use"]);
    assert_line(&report, "warning", &["unencrypted"]);

    let worker = Worker::start(&closed, "shop").await;
    assert_eq!(worker.epoch().await, epoch);
    worker.lock("ledger").await;
    for other in [open.clone(), open.replace("://", "://me:hunter2@")] {
        assert!(refusal(&other).await.contains("not authorized"), "{other}");
    }

    let unrelated = [plain[0], addresses(&zookeeper_url())[0]];
    let report =
        doctor(&[("TASKBELL_LOCK_URL", &with_addresses("zk://hosts/mixed", &unrelated))]).await;
    assert_line(&report, "failed", &["not in the same ensemble"]);
}

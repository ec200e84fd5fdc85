//! The programs in `examples/` do what they say.

use crate::support::rig::Rig;

#[tokio::test]
async fn only_the_unpaid_order_is_closed() {
    let rig = Rig::mysql().await;
    let _server = rig.server().await;
    let example = rig.start("order_timeout", &[]);
    example.wait_for_log("closing order 2").await;
    rig.until("SELECT id, status FROM Task", &["close-order-2|3"]).await;
    assert_eq!(rig.sql("SELECT state FROM orders ORDER BY id").await, ["paid", "closed"]);
    assert_eq!(rig.sql("SELECT order_id FROM stock_returns").await, ["2"]);
}

#[tokio::test]
async fn the_nightly_report_covers_each_region_and_missed_night() {
    let rig = Rig::mysql().await;
    let _server = rig.server().await;
    let example = rig.start("nightly_report", &[]);
    example.wait_for_log("declared: Created").await;
    rig.sql("UPDATE Task SET nextTriggerTime = '2024-02-28 19:00:00'").await;
    for report in ["north on 2024-02-28", "south on 2024-02-28", "north on 2024-02-29"] {
        example.wait_for_log(report).await;
    }
}

#[tokio::test]
async fn each_release_greets_its_own_rows() {
    let rig = Rig::mysql().await;
    let _server = rig.server().await;
    let (stable, canary) =
        (rig.start("canary", &[]), rig.start("canary", &[("TASKBELL_CANARY", "v2")]));
    let source = include_str!("../../../examples/src/bin/canary.rs").replace("//!", "");
    rig.sql(source.split("```").nth(1).unwrap().trim_start_matches("sql")).await;
    stable.wait_for_log("Hello, everyone, from the stable release").await;
    canary.wait_for_log("Hello, early birds, from the v2 release").await;
}

#[tokio::test]
async fn each_order_is_settled_once_though_a_worker_is_killed() {
    let mut rig = Rig::mysql().await;
    rig.lease = "5s";
    let _server = rig.server().await;
    let mut example = rig.start_with("sharded_orders", &["--orders=45001", "--kill"], &[]);
    assert!(example.exit().await.success());
    // The worker was killed at order 2500, which rolled back half of a batch.
    assert!(example.log().contains("shard 0 resumes at order 2000"));
    let settled = "SELECT settled, COUNT(*) FROM demo_orders GROUP BY settled";
    assert_eq!(rig.sql(settled).await, ["1|45001"]);
    let totals = "SELECT cents = (SELECT SUM(cents) FROM demo_orders) FROM demo_totals";
    assert_eq!(rig.sql(totals).await, ["1"]);
}

#[tokio::test]
async fn the_check_notices_orders_that_were_not_settled_once() {
    let rig = Rig::mysql().await;
    let mut example = rig.start_with("sharded_orders", &["--orders=100", "--workers=1"], &[]);
    example.wait_for_log("scheduled 100 orders").await;
    // The sum stays correct, so only a check of each order can detect this.
    rig.sql("UPDATE demo_orders SET settled = IF(id = 7, 1, -1) WHERE id IN (7, 70)").await;
    let _server = rig.server().await;
    assert!(!example.exit().await.success());
    assert!(example.log().contains("never settled: 1; settled more than once: 1"));
}

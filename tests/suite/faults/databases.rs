//! A database that is down or hangs, and comes back.

use serde_json::json;
use taskbell_tests::event_log::Event;

use super::{Outage, short_leases};
use crate::on_each_server_engine;
use crate::proxy::Proxy;
use crate::services::Engine;
use crate::sql::now;
use crate::support::faults::one_attempt;
use crate::support::rig::{Rig, ids, max_concurrent};

on_each_server_engine!(
    an_app_whose_database_is_down_or_hangs_delays_no_other,
    handlers_stop_while_the_database_is_away_and_work_resumes_when_it_is_back,
    a_run_that_ends_in_a_short_outage_is_recorded_after_it,
    an_outage_before_or_in_a_runs_transaction_costs_no_attempt,
);

async fn other_apps_keep_running(engine: Engine, outage: Outage) {
    let shop = Rig::new(engine).await;
    let billing = shop.neighbour("billing").await;
    let database = billing.database_proxy().await;
    let section = format!("[apps.billing]\ndatabase_url = '{}'", database.url);
    let _workers = tokio::join!(shop.worker(), billing.worker());
    let server = shop.server_with(&section).await;
    billing.run_barrier_task().await;

    outage(&database);
    billing.add("waits", json!({}), json!({})).await;
    shop.add("tick", json!({}), json!({"cronString": "* * * * * ?"})).await;
    shop.until_event(Event::Started, "tick", 3).await;
    // If one app had to wait for the other, the server would be stuck for ten seconds at a time.
    let late =
        "SELECT COUNT(*) FROM TaskHistory WHERE startedAt > scheduledAt + INTERVAL '5' SECOND";
    assert_eq!(shop.sql(late).await, ["0"]);
    server.wait_for_log("will keep trying app=\"billing\"").await;

    drop(server);
    let _started_in_the_outage = shop.server_with(&section).await;
    shop.run_barrier_task().await;
    assert!(billing.starts("waits").is_empty());
    database.restore();
    billing.until_all_done().await;
}

async fn an_app_whose_database_is_down_or_hangs_delays_no_other(engine: Engine) {
    tokio::join!(
        other_apps_keep_running(engine, Proxy::cut),
        other_apps_keep_running(engine, Proxy::stall)
    );
}

async fn work_resumes(engine: Engine, outage: Outage) {
    let mut rig = short_leases(engine).await;
    let database = rig.database_proxy().await;
    let _processes = (rig.server_behind(&database).await, rig.worker_behind(&database).await);
    let script = json!({"do": ["effect", {"child": "ready"}, {"gate": "back"}]});
    rig.add("running", script, one_attempt()).await;
    rig.until_task("ready", "3|1").await;

    outage(&database);
    rig.add_many(ids("due", 3), json!({"do": ["effect"]}), json!({})).await;
    rig.until_event(Event::Stopped, "running", rig.starts("running").len()).await;
    let leased = format!("SELECT COUNT(*) FROM TaskRun WHERE wakeAt > {}", now(engine));
    rig.until(&leased, &["0"]).await;
    rig.open_gate("back");
    database.restore();

    rig.until_all_done().await;
    assert_eq!(rig.history("running", "outcome").await[0], "lost");
    assert_eq!(rig.sql("SELECT COUNT(*), COUNT(DISTINCT task) FROM Effect").await, ["4|4"]);
    assert_eq!(max_concurrent(&rig.event_log(), |entry| entry.task == "running"), 1);
    rig.until_work_comes_by_queue().await;
}

async fn handlers_stop_while_the_database_is_away_and_work_resumes_when_it_is_back(engine: Engine) {
    tokio::join!(work_resumes(engine, Proxy::cut), work_resumes(engine, Proxy::stall));
}

async fn a_run_that_ends_in_a_short_outage_is_recorded_after_it(engine: Engine) {
    let rig = Rig { lease: "60s", ..Rig::new(engine).await };
    let database = rig.database_proxy().await;
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_behind(&database));
    rig.add("a", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("a").await;
    database.cut();
    worker.wait_for_log("cannot renew leases").await;
    rig.open_gate("go");
    worker.wait_for_log("cannot record how runs ended").await;
    database.restore();
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "outcome").await, ["succeeded"]);
}

async fn an_outage_before_or_in_a_runs_transaction_costs_no_attempt(engine: Engine) {
    let rig = Rig { lease: "60s", ..Rig::new(engine).await };
    let database = rig.database_proxy().await;
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_behind(&database));
    let steps = json!(["effect", {"child": "ready"}, {"gate": "go"}, "effect"]);
    rig.add("in", json!({"attempts": [steps], "do": ["effect"]}), one_attempt()).await;
    rig.add("before", json!({"do": [{"gate": "go"}, "effect"]}), one_attempt()).await;
    rig.until_task("ready", "3|1").await;
    rig.until_started("before").await;
    database.cut();
    rig.open_gate("go");
    worker.wait_for_log("cannot begin a run's transaction").await;
    rig.until_event(Event::Stopped, "in", 1).await;
    database.restore();

    rig.until_all_done().await;
    assert_eq!(rig.history("in", "outcome").await, ["lost", "succeeded"]);
    let effects = rig.sql("SELECT task, attempt FROM Effect ORDER BY task").await;
    assert_eq!(effects, ["before|1", "in|2"]);
}

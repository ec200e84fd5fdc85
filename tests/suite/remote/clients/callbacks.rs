//! Runs `examples/payments` with the commands in docs/guides/payment-callbacks.md.

mod merchants;

use std::process::Command;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use serde_json::json;

use self::merchants::{Acme, Merchants};
use super::programs::{TOKEN, rig_with_token, url_of};
use crate::process::{Process, binary};
use crate::services::{Engine, eventually};
use crate::support::api::{Api, token};
use crate::support::rig::Rig;
use crate::support::shop::{Example, root};

const GUIDE: &str = include_str!("../../../../docs/guides/payment-callbacks.md");
const ATTEMPTS: usize = 6;
const RUNS_PER_GROUP: usize = 5;
const PER_SECOND: usize = 50;

/// Runs the guide's commands against the test's own server and service.
struct Terminal {
    server: String,
    service: String,
}

impl Terminal {
    /// Starts the guide's block of commands that has this text.
    fn start(&self, text: &str) -> Process {
        self.spawn(block(text))
    }

    /// Runs that block, and returns its output.
    async fn run(&self, text: &str, code: i32) -> String {
        let mut shell = self.start(text);
        assert_eq!(shell.exit().await.code(), Some(code), "{}", shell.log());
        shell.log()
    }

    async fn pay_and_refund(&self, merchant: &str, order: u32) {
        let script = block("curl").replace("acme/orders/1", &format!("{merchant}/orders/{order}"));
        let mut shell = self.spawn(&script);
        assert!(shell.exit().await.success(), "{}", shell.log());
    }

    fn spawn(&self, script: &str) -> Process {
        let folder = binary("taskbell").parent().unwrap().display().to_string();
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script.replace("http://127.0.0.1:8080", &self.service)]);
        shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        shell.env("TASKBELL_URL", &self.server).env("TASKBELL_TOKEN", token("admin"));
        shell.env("no_proxy", "*");
        Process::spawn(script, shell)
    }
}

fn block(text: &str) -> &'static str {
    let mut blocks = GUIDE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(text)).unwrap()
}

#[tokio::test]
async fn callbacks_are_delivered_as_the_guide_says() {
    let (rig, merchants) = tokio::join!(rig_with_token(Engine::MySql), Merchants::start());
    let rig = rig.with_accounts();
    let server = rig.server().await;
    let (_service, service) = start_service(&rig, &server, &merchants).await;
    let terminal = Terminal { server: Api::of(&server).await.origin, service };

    terminal.run("limit set", 0).await;
    a_payment_climbs_the_ladder_and_holds_back_its_refund(&rig, &terminal, &merchants).await;
    copy_the_failure(&rig).await;

    // While acme hangs it gets five callbacks, and another merchant gets its own.
    merchants.set(Acme::Hanging);
    let rerun = terminal.start("task rerun");
    rerun.wait_for_log("tasks that match: 20000").await;
    merchants.until_received("acme-", ATTEMPTS + RUNS_PER_GROUP).await;
    both_callbacks_arrive(&terminal, &merchants, 2).await;
    assert_eq!(merchants.received("acme-").len(), ATTEMPTS + RUNS_PER_GROUP);

    // Once acme is up, its backlog drains, and the other merchant still gets a turn.
    merchants.set(Acme::Up);
    merchants.until_received("acme-", PER_SECOND).await;
    both_callbacks_arrive(&terminal, &merchants, 3).await;
    let first_order = merchants.until_received("acme-1-", ATTEMPTS + 2).await;
    assert_eq!(first_order[ATTEMPTS..], ["acme-1-paid", "acme-1-refunded"]);
    merchants.until_received("acme-", 4 * PER_SECOND).await;

    no_second_has_too_many_starts(&rig).await;
}

/// Returns the process and its origin.
async fn start_service(rig: &Rig, server: &Process, merchants: &Merchants) -> (Process, String) {
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-jar"]);
    java.arg(root().join("examples/payments/target/payments.jar"));
    java.args(["--server.address=127.0.0.1", "--server.port=0", "--payments.callback-timeout=5m"]);
    java.arg(format!("--payments.callback-url={}/{{merchant}}", merchants.url));
    java.envs(Example::Spring.variables(&rig.db.url, &url_of(server, "ws").await, TOKEN));
    let process = Process::spawn("the payment service", java);
    process.wait_for_log("connected to").await;
    let log = process.log();
    let port = log.split_once("Tomcat started on port ").unwrap().1.split(' ').next().unwrap();
    (process, format!("http://127.0.0.1:{port}"))
}

async fn a_payment_climbs_the_ladder_and_holds_back_its_refund(
    rig: &Rig,
    terminal: &Terminal,
    merchants: &Merchants,
) {
    terminal.run("curl", 0).await;
    rig.until("SELECT DISTINCT outcome FROM TaskHistory", &["failed"]).await;
    eventually("`why` names the earlier task", async || {
        terminal.run("task why", 0).await.contains("acme-1-paid").then_some(())
    })
    .await;
    both_callbacks_arrive(terminal, merchants, 1).await;

    eventually("the callback has no retry left", async || {
        // The command is refused if it comes during an attempt.
        terminal.start("task retry").exit().await;
        (rig.sql("SELECT status FROM Task WHERE id = 'acme-1-paid'").await == ["4"]).then_some(())
    })
    .await;
    let waits = rig.history("acme-1-paid", "TIMESTAMPDIFF(MICROSECOND, endedAt, retryAt) DIV 1000");
    assert_eq!(waits.await, ["15000", "60000", "300000", "1800000", "7200000", "NULL"]);
    assert!(terminal.run("task why", 8).await.contains("acme-1-paid"));
    assert_eq!(merchants.received("acme-"), ["acme-1-paid"; ATTEMPTS]);
}

async fn both_callbacks_arrive(terminal: &Terminal, merchants: &Merchants, order: u32) {
    terminal.pay_and_refund("bakery", order).await;
    let prefix = format!("bakery-{order}-");
    let expected = ["paid", "refunded"].map(|event| format!("{prefix}{event}"));
    assert_eq!(merchants.until_received(&prefix, 2).await, expected);
}

/// Brings acme's failures to 20,000. To let them fail at 50 a second would take 40 minutes.
async fn copy_the_failure(rig: &Rig) {
    let numbers = Vec::from_iter((100..300).map(|number| format!("SELECT {number} AS n")));
    let numbers = numbers.join(" UNION ALL ");
    rig.sql(&format!(
        "INSERT INTO Task (id, type, groupId, mutexId, options, dataMap, status, round)
         SELECT CONCAT('acme-', n, '-paid'), type, groupId, CONCAT('acme-', n), options,
           JSON_SET(dataMap, '$.order', n), status, round
         FROM Task, (SELECT a.n * 1000 + b.n AS n FROM ({numbers}) a, ({numbers}) b) orders
         WHERE id = 'acme-1-paid' ORDER BY n LIMIT 19999;
         INSERT INTO TaskHistory
           (taskId, type, round, shard, attempt, outcome, origin, scheduledAt, endedAt, roundId)
         SELECT t.id, h.type, h.round, shard, attempt, outcome, origin, scheduledAt, endedAt,
           UUID()
         FROM Task t, TaskHistory h
         WHERE t.status = 4 AND t.id <> h.taskId
           AND h.taskId = 'acme-1-paid' AND attempt = {ATTEMPTS}"
    ))
    .await;
}

/// Five at once may not reach the rate, so this adds a callback each for many more merchants.
async fn no_second_has_too_many_starts(rig: &Rig) {
    let rows = (0..3 * PER_SECOND).map(|number| {
        let data = json!({"merchant": format!("m{number}"), "order": 1, "event": "paid"});
        format!("('m{number}-1-paid', 'callback', 'm{number}', '{data}')")
    });
    let rows = Vec::from_iter(rows).join(", ");
    rig.sql(&format!("INSERT INTO Task (id, type, groupId, dataMap) VALUES {rows}")).await;
    rig.until("SELECT id FROM Task WHERE id LIKE 'm%' AND status <> 3 LIMIT 1", &[]).await;

    let starts =
        rig.sql("SELECT startedAt FROM TaskHistory WHERE startedAt IS NOT NULL ORDER BY 1");
    let starts: Vec<DateTime> = starts.await.iter().map(|at| at.parse().unwrap()).collect();
    for window in starts.windows(PER_SECOND + 1) {
        let length = window[PER_SECOND].duration_since(window[0]);
        assert!(length >= SignedDuration::from_secs(1), "too many starts: {window:?}");
    }
}

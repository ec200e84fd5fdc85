//! The order services in `examples/`, on a database at +08:00, and the pages that quote them.

use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use taskbell::{Schedule, Scope};

use super::programs::{COLUMN_ZONE, TOKEN, rig_with_zone, url_of};
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::shop::{Example, Shop, root};

const TIME_TO_PAY: Duration = Duration::from_secs(2);
const TIMEOUTS: Scope = Scope::Type("order.close");

#[tokio::test]
async fn the_spring_service_closes_unpaid_orders() {
    closes_unpaid_orders(Example::Spring, "sessionVariables=time_zone='%2B08:00'").await;
}

#[tokio::test]
async fn the_python_service_closes_unpaid_orders() {
    closes_unpaid_orders(Example::Python, "init_command=SET+time_zone%3D'%2B08:00'").await;
}

/// The cases share one service, because a JVM is slow to start.
async fn closes_unpaid_orders(example: Example, session_zone: &str) {
    let rig = rig_with_zone(Engine::MySql).await;
    let server = rig.server().await;
    let database = format!("{}?{session_zone}", rig.db.url);
    let mut variables = example.variables(&database, &url_of(&server, "ws").await, TOKEN);
    variables.insert("SECONDS_TO_PAY".into(), TIME_TO_PAY.as_secs().to_string());
    variables.insert("TZ".into(), "America/Los_Angeles".into());
    let mut shop = example.start(variables).await;

    a_refused_request_writes_nothing(&rig, &shop).await;
    an_order_is_not_saved_without_its_timeout(&rig, &shop).await;
    a_payment_deletes_the_timeout(&rig, &shop).await;
    a_payment_just_before_the_handler_wins(&rig, &shop).await;
    a_payment_just_after_the_handler_loses(&rig, &shop).await;
    an_unpaid_order_is_closed_on_time_and_once(&rig, &shop).await;

    let orders = rig.sql("SELECT quantity, state FROM orders ORDER BY id").await;
    assert_eq!(orders, ["1|paid", "2|paid", "4|closed", "8|closed"]);
    assert_eq!(rig.sql("SELECT * FROM TaskHistory WHERE outcome = 'failed'").await, [""; 0]);
    shop.process.signal(Signal::SIGTERM);
    shop.process.exit().await;
}

async fn a_refused_request_writes_nothing(rig: &Rig, shop: &Shop) {
    for (body, status) in [
        (json!({"item": "tea", "quantity": 101}), 409),
        (json!({"item": "coffee", "quantity": 1}), 409),
        (json!({"item": "tea", "quantity": -1}), 400),
        (json!({"item": "tea"}), 400),
        (json!({"quantity": 1}), 400),
    ] {
        assert!(shop.post("/orders", body).await.expect(status)["detail"].is_string());
    }
    shop.get(7).await.expect(404);
    shop.pay(7).await.expect(404);
    assert_eq!(rig.sql("SELECT id FROM orders UNION SELECT id FROM Task").await, [""; 0]);
    assert_eq!(stock(rig).await, 100);
}

async fn an_order_is_not_saved_without_its_timeout(rig: &Rig, shop: &Shop) {
    rig.sql("ALTER TABLE Task ADD CONSTRAINT no_timeouts CHECK (type <> 'order.close')").await;
    assert_eq!(shop.post("/orders", json!({"item": "tea", "quantity": 1})).await.status, 500);
    rig.sql("ALTER TABLE Task DROP CONSTRAINT no_timeouts").await;
    assert_eq!(rig.sql("SELECT id FROM orders").await, [""; 0]);
    assert_eq!(stock(rig).await, 100);
}

async fn a_payment_deletes_the_timeout(rig: &Rig, shop: &Shop) {
    // The hold keeps a slow machine from missing the time to pay.
    rig.operator().await.hold(TIMEOUTS).await.unwrap();
    let order = shop.place(1).await;
    assert_eq!(shop.state(order).await, "unpaid");
    assert_eq!(rig.sql("SELECT id FROM Task").await, [format!("close-{order}")]);
    for _ in 0..2 {
        assert_eq!(shop.pay(order).await.expect(200)["state"], "paid");
    }
    assert_eq!(rig.sql("SELECT id FROM Task").await, [""; 0]);
    assert_eq!(stock(rig).await, 99);
}

async fn a_payment_just_before_the_handler_wins(rig: &Rig, shop: &Shop) {
    let order = shop.place(2).await;
    let blocker = lock(rig, &format!("orders WHERE id = {order}")).await;
    let (payment, ()) = tokio::join!(shop.pay(order), async {
        until_waiting(rig, "1").await;
        rig.operator().await.release(TIMEOUTS).await.unwrap();
        until_waiting(rig, "2").await;
        blocker.close().await.unwrap();
    });
    payment.expect(200);
    rig.until("SELECT outcome FROM TaskHistory", &["cancelled"]).await;
    assert_eq!(shop.state(order).await, "paid");
    assert_eq!(stock(rig).await, 97);
}

async fn a_payment_just_after_the_handler_loses(rig: &Rig, shop: &Shop) {
    let operator = rig.operator().await;
    operator.hold(TIMEOUTS).await.unwrap();
    let order = shop.place(4).await;
    // The handler stops between closing the order and releasing its stock.
    let blocker = lock(rig, "stock").await;
    operator.release(TIMEOUTS).await.unwrap();
    until_waiting(rig, "1").await;
    let (payment, ()) = tokio::join!(shop.pay(order), async {
        until_waiting(rig, "2").await;
        blocker.close().await.unwrap();
    });
    payment.expect(409);
    rig.until_task(&format!("close-{order}"), "3|1").await;
    assert_eq!(stock(rig).await, 97);
}

async fn an_unpaid_order_is_closed_on_time_and_once(rig: &Rig, shop: &Shop) {
    let before = Timestamp::now();
    let order = shop.place(8).await;
    let after = Timestamp::now();
    let task = format!("close-{order}");
    rig.until_task(&task, "3|1").await;
    assert_eq!(shop.state(order).await, "closed");
    assert_eq!(stock(rig).await, 97);

    let in_utc = async |column| -> Timestamp {
        format!("{}Z", rig.history(&task, column).await[0]).parse().unwrap()
    };
    let (due, started) = (in_utc("scheduledAt").await, in_utc("startedAt").await);
    assert!((before + TIME_TO_PAY..=after + TIME_TO_PAY).contains(&due), "{before} {due}");
    assert!(started >= due, "{started} is before {due}");
    // The column's default shows that the service's session really is at +08:00.
    let placed = rig.sql(&format!("SELECT placed_at FROM orders WHERE id = {order}")).await;
    let placed = COLUMN_ZONE.to_timestamp(placed[0].parse().unwrap()).unwrap();
    assert!((before - Duration::from_secs(1)..=after).contains(&placed), "{before} {placed}");

    assert!(rig.client().await.reschedule(&task, Schedule::now()).await.unwrap());
    rig.until_task(&task, "3|2").await;
    assert_eq!(stock(rig).await, 97);
}

async fn stock(rig: &Rig) -> i32 {
    rig.sql("SELECT available FROM stock").await[0].parse().unwrap()
}

/// Locks rows until the returned connection closes.
async fn lock(rig: &Rig, rows: &str) -> MySqlConnection {
    let mut connection = MySqlConnection::connect(&rig.db.url).await.unwrap();
    let sql = AssertSqlSafe(format!("BEGIN; SELECT 1 FROM {rows} FOR UPDATE"));
    sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
    connection
}

/// Waits until this many of the service's statements are in progress.
async fn until_waiting(rig: &Rig, count: &str) {
    let statements = "SELECT COUNT(*) FROM information_schema.PROCESSLIST
        WHERE db = DATABASE() AND info REGEXP '(UPDATE|FROM) (orders|stock)'";
    rig.until(statements, &[count]).await;
}

/// The pages' snippets may leave out lines and add comments, but may not differ in any other way.
#[test]
fn the_snippets_are_excerpts_of_the_examples() {
    let read = |path: &str| std::fs::read_to_string(root().join(path)).unwrap();
    let spring = ["OrderService", "Orders"]
        .map(|name| read(&format!("examples/spring/src/main/java/shop/{name}.java")))
        .concat();
    let python = read("examples/python/orders.py") + &read("examples/python/app.py");
    let rust = read("examples/src/bin/order_timeout.rs");
    let payments = read("examples/payments/src/main/java/payments/Callbacks.java");
    let refund = ["main/java/payments/Refunds", "test/java/payments/RefundsTest"]
        .map(|name| read(&format!("examples/payments/src/{name}.java")))
        .concat();
    let first_screen = |path| read(path).split("\n## ").next().unwrap().to_owned();
    let guide = read("docs/guides/order-timeout.md");
    for (page, language, comment, source) in [
        (&guide, "java", "//", &spring),
        (&guide, "python", "#", &python),
        (&read("docs/guides/payment-callbacks.md"), "java", "//", &payments),
        (&read("docs/guides/refund.md"), "java", "//", &refund),
        (&first_screen("README.md"), "java", "//", &spring),
        (&first_screen("README.md"), "rs", "//", &rust),
        (&first_screen("README.zh-CN.md"), "java", "//", &spring),
        (&first_screen("README.zh-CN.md"), "rs", "//", &rust),
    ] {
        let code = |line: &str| line.split(comment).next().unwrap().trim().to_owned();
        let fence = format!("```{language}\n");
        assert!(page.contains(&fence), "a page has no {language}");
        for rest in page.split(&fence).skip(1) {
            let mut remaining = source.lines().map(code);
            let snippet = rest.split("```").next().unwrap();
            for line in snippet.lines().map(code).filter(|line| !line.is_empty()) {
                assert!(remaining.any(|found| found == line), "not in the example: {line}");
            }
        }
    }
}

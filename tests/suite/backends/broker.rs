//! The broker's contract, on a healthy RabbitMQ.

mod faults;
mod many_types;
pub mod rig;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use taskbell_backends::broker::{Broker, Command, Event, RunMessage, WakeUp};
use tokio::sync::mpsc::UnboundedReceiver;

use self::rig::{APP, Rig, delivery, listening, next_event, run_message};
use crate::services::eventually;

#[tokio::test]
async fn a_message_reaches_only_its_route_and_arrives_intact() {
    let rig = Rig::new().await;
    let long = "对账/😀".repeat(60);
    let routes = [rig.route("mail", None), rig.route("mail", Some("v2")), rig.route(&long, None)];
    let broker = rig.broker();
    let mut messages: Vec<_> =
        routes.iter().map(|route| run_message(route, "订单 \"7\"\n")).collect();
    messages[1].run.shard = 9;
    broker.publish(APP, messages.clone());

    for sent in messages {
        let mut subscription = broker.subscribe(APP, vec![sent.route.clone()], 10);
        let (received, receipt) = delivery(&mut subscription).await;
        assert_eq!(received, sent);
        subscription.commands.send(Command::Ack(vec![receipt])).unwrap();
        drop(subscription);
        rig.queue_has(&sent.route, 0, 0).await;
    }
    rig.clean_up().await;
}

#[tokio::test]
async fn higher_priorities_come_first_and_equal_ones_in_order() {
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    let mut sent: Vec<_> =
        (0..100).map(|id| RunMessage { priority: id % 5, ..run_message(&route, id) }).collect();
    broker.publish(APP, sent.clone());
    rig.queue_has(&route, 100, 0).await;

    let mut subscription = broker.subscribe(APP, vec![route], 100);
    sent.sort_by_key(|run_message| std::cmp::Reverse(run_message.priority));
    for expected in sent {
        assert_eq!(delivery(&mut subscription).await.0, expected);
    }
    drop(subscription);
    rig.clean_up().await;
}

#[tokio::test]
async fn a_burst_to_new_queues_arrives_once_each() {
    const COUNT: usize = 20_000;
    let rig = Rig::new().await;
    let routes: Vec<_> = (0..20).map(|index| rig.route(&format!("type{index}"), None)).collect();
    let broker = rig.broker();
    let mut subscription = broker.subscribe(APP, routes.clone(), 250);
    let start = Instant::now();
    broker.publish(APP, (0..COUNT).map(|id| run_message(&routes[id % routes.len()], id)).collect());

    let mut seen = HashSet::new();
    while seen.len() < COUNT {
        let (run_message, receipt) = delivery(&mut subscription).await;
        assert!(seen.insert(run_message.run.task_id));
        subscription.commands.send(Command::Ack(vec![receipt])).unwrap();
    }
    println!("{COUNT} notices in {:?}", start.elapsed());
    drop(subscription);
    for route in &routes {
        rig.queue_has(route, 0, 0).await;
    }
    rig.clean_up().await;
}

#[tokio::test]
async fn runs_of_a_busy_queue_share_a_message_that_is_requeued_unless_all_are_acked() {
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    for _ in 0..4 {
        broker.publish(APP, (0..500).map(|id| run_message(&route, id)).collect());
    }
    // At this rate, a message has nine runs.
    let shared: Vec<_> = (0..18).map(|id| run_message(&route, id)).collect();
    broker.publish(APP, shared.clone());
    rig.queue_has(&route, 2002, 0).await;

    let mut subscription = broker.subscribe(APP, vec![route.clone()], 2);
    for _ in 0..2000 {
        let (_, receipt) = delivery(&mut subscription).await;
        subscription.commands.send(Command::Ack(vec![receipt])).unwrap();
    }
    let mut receipts = Vec::new();
    for expected in shared {
        let (run_message, receipt) = delivery(&mut subscription).await;
        assert_eq!(run_message, expected);
        receipts.push(receipt);
    }
    receipts.pop();
    subscription.commands.send(Command::Ack(receipts)).unwrap();
    drop(subscription);
    rig.queue_has(&route, 1, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn prefetch_limits_a_route_and_dropping_the_subscription_requeues() {
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    broker.publish(APP, (0..10).map(|id| run_message(&route, id)).collect());
    let mut subscription = broker.subscribe(APP, vec![route.clone(), route.clone()], 3);
    let (_, _held) = delivery(&mut subscription).await;
    let (_, second) = delivery(&mut subscription).await;
    rig.queue_has(&route, 7, 1).await;

    subscription.commands.send(Command::Ack(vec![second, second])).unwrap();
    rig.queue_has(&route, 6, 1).await;
    drop(subscription);
    rig.queue_has(&route, 9, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn a_pause_requeues_deliveries_and_invalidates_their_receipts() {
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    let mut subscription = broker.subscribe(APP, vec![route.clone()], 10);
    listening(&mut subscription).await;
    broker.publish(APP, vec![run_message(&route, "held"), run_message(&route, "done")]);
    let (_, stale_receipt) = delivery(&mut subscription).await;
    let (_, done) = delivery(&mut subscription).await;
    subscription.commands.send(Command::Ack(vec![done])).unwrap();
    subscription.commands.send(Command::Pause(vec![route.clone()])).unwrap();
    rig.queue_has(&route, 1, 0).await;

    subscription.commands.send(Command::Resume(vec![route.clone()], 10)).unwrap();
    listening(&mut subscription).await;
    assert_eq!(delivery(&mut subscription).await.0.run.task_id, "held");
    subscription.commands.send(Command::Ack(vec![stale_receipt])).unwrap();
    subscription.commands.send(Command::Pause(vec![route.clone()])).unwrap();
    rig.queue_has(&route, 1, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn pausing_and_resuming_at_any_moment_loses_nothing() {
    let rig = Rig::new().await;
    // Use so many routes that some share a channel.
    let routes: Vec<_> = (0..52).map(|index| rig.route(&format!("type{index}"), None)).collect();
    let broker = rig.broker();
    broker.publish(APP, (0..600).map(|id| run_message(&routes[id % routes.len()], id)).collect());
    let mut subscription = broker.subscribe(APP, routes.clone(), 2);
    let (mut random, mut seen) = (fastrand::Rng::with_seed(7), HashSet::new());
    while seen.len() < 600 {
        match next_event(&mut subscription).await {
            Event::Delivered(run_message, receipt) => {
                seen.insert(run_message.run.task_id);
                subscription.commands.send(Command::Ack(vec![receipt])).unwrap();
            }
            Event::Listening => {}
            Event::Down => panic!("the subscription went down"),
        }
        if random.u8(..30) == 0 {
            let some: Vec<_> = routes.iter().filter(|_| random.u8(..4) == 0).cloned().collect();
            let pair = || [Command::Pause(some.clone()), Command::Resume(some.clone(), 2)];
            for command in pair().into_iter().chain(pair()) {
                subscription.commands.send(command).unwrap();
                tokio::time::sleep(Duration::from_millis(random.u64(..3))).await;
            }
        }
    }
    drop(subscription);
    rig.clean_up().await;
}

#[tokio::test]
async fn a_route_on_a_shared_channel_is_acknowledged_and_paused_alone() {
    let rig = Rig::new().await;
    let routes: Vec<_> = (0..49).map(|index| rig.route(&format!("type{index}"), None)).collect();
    let (broker, first, second) = (rig.broker(), &routes[32], &routes[48]);
    let mut subscription = broker.subscribe(APP, routes.clone(), 10);
    listening(&mut subscription).await;
    let mut receipts = Vec::new();
    for route in [first, second, second] {
        broker.publish(APP, vec![run_message(route, "a")]);
        receipts.push(delivery(&mut subscription).await.1);
    }
    subscription.commands.send(Command::Ack(vec![receipts[1]])).unwrap();
    subscription.commands.send(Command::Pause(vec![second.clone()])).unwrap();
    rig.queue_has(second, 1, 0).await;
    rig.queue_has(first, 0, 1).await;
    drop(subscription);
    rig.queue_has(first, 1, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn flushed_messages_outlive_their_publisher() {
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    // Connect first, since a flush waits only briefly.
    broker.publish(APP, vec![run_message(&route, "first")]);
    rig.queue_has(&route, 1, 0).await;
    broker.publish(APP, (0..100).map(|id| run_message(&route, id)).collect());
    broker.flush().await;
    drop(broker);
    rig.queue_has(&route, 101, 0).await;
    rig.clean_up().await;
}

/// Sends wake-ups until one arrives, since a listener receives only those sent after it has
/// connected.
async fn receive_wake_up(
    broker: &dyn Broker,
    wake_ups: &mut UnboundedReceiver<WakeUp>,
    app: &str,
) -> WakeUp {
    eventually("a wake-up arrives", async || {
        broker.wake_up(WakeUp { app: app.into(), due_in: Duration::from_secs(600) });
        std::iter::from_fn(|| wake_ups.try_recv().ok()).find(|wake_up| wake_up.app == app)
    })
    .await
}

#[tokio::test]
async fn a_wake_up_reaches_every_server_of_its_namespace() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    let (broker, outsider) = (rig.broker(), other.broker());
    let mut outside = outsider.wake_ups();
    receive_wake_up(&*outsider, &mut outside, "outside").await;
    let mut servers = [rig.broker().wake_ups(), rig.broker().wake_ups()];
    for wake_ups in &mut servers {
        receive_wake_up(&*broker, wake_ups, "connected").await;
    }

    for seconds in [300, 100, 200] {
        broker.wake_up(WakeUp { app: APP.into(), due_in: Duration::from_secs(seconds) });
    }
    for wake_ups in &mut servers {
        let first = async || wake_ups.try_recv().ok().filter(|wake_up| wake_up.app == APP);
        let due_in = eventually("the wake-up arrives", first).await.due_in;
        assert!((70..=100).contains(&due_in.as_secs()), "{due_in:?}");
    }
    assert!(std::iter::from_fn(|| outside.try_recv().ok()).all(|wake_up| wake_up.app == "outside"));
    drop((servers, outside));
    rig.clean_up().await;
    other.clean_up().await;
}

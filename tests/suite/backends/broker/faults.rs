//! The broker client when RabbitMQ is unreachable, or an operator changes its queues.

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use taskbell_backends::broker::{Command, Event, delete_queues};
use taskbell_tests::stack::{addresses, with_addresses};
use url::Url;

use super::receive_wake_up;
use super::rig::{APP, Log, Rig, delivery, listening, next_event, run_message};
use crate::proxy::Proxy;
use crate::services::{broker_url, eventually};

#[tokio::test]
async fn a_subscription_survives_outages_and_logs_each_once() {
    let (log, _capturing) = Log::capture();
    let (rig, proxy) = (Rig::new().await, Proxy::to(&broker_url()).await);
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    let mut subscription = rig.broker_at(&proxy.url).subscribe(APP, vec![route.clone()], 10);
    listening(&mut subscription).await;
    broker.publish(APP, vec![run_message(&route, "held")]);
    let (_, mut stale_receipt) = delivery(&mut subscription).await;

    for outage in 1..=2 {
        proxy.cut();
        assert!(matches!(next_event(&mut subscription).await, Event::Down));
        let retried = proxy.attempts() + 3;
        eventually("the subscription has retried", async || {
            (proxy.attempts() >= retried).then_some(())
        })
        .await;
        proxy.restore();
        listening(&mut subscription).await;
        let (again, receipt) = delivery(&mut subscription).await;
        assert_eq!(again.run.task_id, "held");
        subscription.commands.send(Command::Ack(vec![stale_receipt])).unwrap();
        stale_receipt = receipt;
        eventually("the recovery is logged", async || {
            (log.count(" again") == outage).then_some(())
        })
        .await;
        assert_eq!(log.count("broker_url"), outage);
    }
    drop(subscription);
    rig.queue_has(&route, 1, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn an_unresponsive_broker_is_detected_and_a_pause_survives_the_reconnect() {
    let (rig, proxy) = (Rig::new().await, Proxy::to(&broker_url()).await);
    let mut url = Url::parse(&proxy.url).unwrap();
    url.set_query(Some("heartbeat=2"));
    let route = rig.route("mail", None);
    let mut subscription = rig.broker_at(url.as_str()).subscribe(APP, vec![route.clone()], 10);
    listening(&mut subscription).await;

    proxy.stall();
    subscription.commands.send(Command::Pause(vec![route.clone()])).unwrap();
    assert!(matches!(next_event(&mut subscription).await, Event::Down));
    proxy.restore();
    rig.queue_has(&route, 0, 0).await;
    let broker = rig.broker();
    broker.publish(APP, vec![run_message(&route, "later")]);
    rig.queue_has(&route, 1, 0).await;
    subscription.commands.send(Command::Resume(vec![route.clone()], 10)).unwrap();
    assert_eq!(delivery(&mut subscription).await.0.run.task_id, "later");
    drop(subscription);
    rig.clean_up().await;
}

#[tokio::test]
async fn a_silent_address_is_passed_over_for_a_spare_queue() {
    let rig = Rig::new().await;
    let mut proxies = [Proxy::to(&broker_url()).await, Proxy::to(&broker_url()).await];
    proxies.sort_by_key(|proxy| addresses(&proxy.url));
    let both = [addresses(&proxies[1].url), addresses(&proxies[0].url)].concat();
    let url = with_addresses(&broker_url(), &both);
    let (broker, route) = (rig.broker_at(&url), rig.route("mail", None));
    let mut subscription = broker.subscribe(APP, vec![route.clone()], 1000);
    broker.publish(APP, vec![run_message(&route, "before")]);
    assert_eq!(delivery(&mut subscription).await.0.run.task_id, "before");

    proxies[0].stall();
    eventually("a run arrives through the other address", async || {
        broker.publish(APP, vec![run_message(&route, "after")]);
        matches!(subscription.events.try_recv(), Ok(Event::Delivered(..))).then_some(())
    })
    .await;
    assert!(broker.is_up());
    proxies[0].restore();
    drop((subscription, broker));
    delete_queues(&url.as_str().into(), &[rig.queue(&route)]).await.unwrap();
    rig.clean_up().await;
}

#[tokio::test]
async fn the_publisher_keeps_messages_through_an_outage_and_declares_again() {
    let (log, _capturing) = Log::capture();
    let (rig, proxy) = (Rig::new().await, Proxy::to(&broker_url()).await);
    let (broker, route) = (rig.broker_at(&proxy.url), rig.route("mail", None));
    broker.publish(APP, vec![run_message(&route, "before")]);
    rig.queue_has(&route, 1, 0).await;

    proxy.cut();
    log.shows("the publisher cannot use the broker").await;
    rig.delete_queue(&rig.queue(&route)).await;
    broker.publish(APP, (0..50).map(|id| run_message(&route, id)).collect());
    broker.flush().await;
    proxy.restore();
    rig.queue_has(&route, 50, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn a_deleted_queue_is_declared_again_from_either_side() {
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    broker.publish(APP, vec![run_message(&route, "deleted")]);
    rig.queue_has(&route, 1, 0).await;
    rig.delete_queue(&rig.queue(&route)).await;
    broker.publish(APP, (0..50).map(|id| run_message(&route, id)).collect());
    rig.queue_has(&route, 50, 0).await;

    rig.delete_queue(&rig.queue(&route)).await;
    let mut subscription = broker.subscribe(APP, vec![route.clone()], 10);
    listening(&mut subscription).await;
    rig.delete_queue(&rig.queue(&route)).await;
    rig.queue_has(&route, 0, 1).await;
    broker.publish(APP, vec![run_message(&route, "after")]);
    assert_eq!(delivery(&mut subscription).await.0.run.task_id, "after");
    drop(subscription);
    rig.clean_up().await;
}

#[tokio::test]
async fn an_unreadable_message_is_logged_and_dropped() {
    let (log, _capturing) = Log::capture();
    let rig = Rig::new().await;
    let (broker, route) = (rig.broker(), rig.route("mail", None));
    let mut subscription = broker.subscribe(APP, vec![route.clone()], 1);
    listening(&mut subscription).await;
    let channel = rig.channel().await;
    for body in [&b""[..], b"\xff\xfe", br#"{"taskId": 7}"#] {
        let queue = rig.queue(&route).into();
        channel
            .basic_publish("".into(), queue, Default::default(), body, Default::default())
            .await
            .unwrap();
    }
    eventually("all are dropped", async || (log.count("cannot be read") == 3).then_some(())).await;

    broker.publish(APP, vec![run_message(&route, "good")]);
    assert_eq!(delivery(&mut subscription).await.0.run.task_id, "good");
    drop(subscription);
    rig.queue_has(&route, 1, 0).await;
    rig.clean_up().await;
}

#[tokio::test]
async fn a_refused_queue_stops_no_other_and_is_tried_again() {
    let (log, _capturing) = Log::capture();
    let rig = Rig::new().await;
    let [taken, plain, good] = ["taken", "plain", "good"].map(|name| rig.route(name, None));
    let channel = rig.channel().await;
    // Neither queue supports priorities, and another consumer has exclusive use of the first.
    for route in [&taken, &plain] {
        let (queue, durable) = (rig.queue(route).into(), QueueDeclareOptions::durable());
        channel.queue_declare(queue, durable, Default::default()).await.unwrap();
    }
    let alone = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let rival =
        channel.basic_consume(rig.queue(&taken).into(), "".into(), alone, Default::default());
    let rival = rival.await.unwrap();

    let broker = rig.broker();
    let mut subscription =
        broker.subscribe(APP, vec![taken.clone(), plain.clone(), good.clone()], 9);
    listening(&mut subscription).await;
    assert_eq!(log.count(&format!("{} cannot be consumed", rig.queue(&taken))), 1);
    assert_eq!(log.count(&format!("{} is used as it is", rig.queue(&plain))), 1);
    for route in [&plain, &good] {
        broker.publish(APP, vec![run_message(route, 1)]);
        assert_eq!(&delivery(&mut subscription).await.0.route, route);
    }

    drop(rival);
    rig.queue_has(&taken, 0, 1).await;
    rig.delete_queue(&rig.queue(&taken)).await;
    rig.queue_has(&taken, 0, 1).await;
    broker.publish(APP, vec![run_message(&taken, 1)]);
    assert_eq!(delivery(&mut subscription).await.0.route, taken);
    drop(subscription);
    rig.clean_up().await;
}

#[tokio::test]
async fn wake_ups_come_back_after_an_outage_or_a_deleted_exchange() {
    let (rig, proxy) = (Rig::new().await, Proxy::to(&broker_url()).await);
    let broker = rig.broker_at(&proxy.url);
    let mut wake_ups = broker.wake_ups();
    receive_wake_up(&*broker, &mut wake_ups, "first").await;
    proxy.cut();
    proxy.restore();
    receive_wake_up(&*broker, &mut wake_ups, "reconnected").await;
    rig.delete_exchange().await;
    receive_wake_up(&*broker, &mut wake_ups, "bound-again").await;
    drop(wake_ups);
    rig.clean_up().await;
}

#[tokio::test]
async fn a_wrong_password_is_reported_but_not_shown() {
    let (log, _capturing) = Log::capture();
    let rig = Rig::new().await;
    let mut url = Url::parse(&broker_url()).unwrap();
    url.set_username(&rig.namespace).unwrap();
    url.set_password(Some("hunter2")).unwrap();
    let mut subscription = rig.broker_at(url.as_str()).subscribe(APP, Vec::new(), 1);
    assert!(matches!(next_event(&mut subscription).await, Event::Down));
    log.shows("ACCESS_REFUSED").await;
    assert_eq!((log.count("broker_url"), log.count("hunter2")), (1, 0));
}

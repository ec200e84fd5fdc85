//! Measures how each kind of outage delays the pings.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{CALM, Sheet, stretch};
use crate::chaos::member::Role;
use crate::chaos::pings;
use crate::chaos::workload::from_now;
use crate::chaos::world::{APPS, Service};
use crate::ledger::Event;
use crate::proxy::Proxy;
use crate::services::eventually;
use crate::sql::column;

/// Longer than a lease, and than the timeout of any call.
const OUTAGE: Duration = Duration::from_secs(15);
const ABSENCE: Duration = Duration::from_secs(3);
/// The delay, in seconds, that still counts as on time.
const ON_TIME: u64 = 1;

pub async fn none(sheet: &Sheet<'_>) {
    sheet.delay("Delay with no fault", &APPS, &[stretch(async {}, OUTAGE).await], ON_TIME).await;
}

pub async fn one_process_at_a_time(sheet: &Sheet<'_>) {
    let world = sheet.world;
    let (mut rng, mut without_server) = (Rng::with_seed(world.options.seed), Vec::new());
    let (start, from, mut kills) = (Instant::now(), Timestamp::now(), 0);
    for role in [Role::Server, Role::Worker].into_iter().cycle() {
        let mut hold = rng.choice(world.members(role)).unwrap().hold(world).await;
        let absence = stretch(hold.end(Signal::SIGKILL), ABSENCE).await;
        without_server.extend((role == Role::Server).then_some(absence));
        hold.start().await;
        kills += 1;
        sleep(Duration::from_millis(rng.u64(1000..2000))).await;
        if start.elapsed() >= world.options.duration {
            break;
        }
    }
    let whole = |time: Timestamp| Timestamp::from_second(time.as_second()).unwrap();
    let all = whole(from)..whole(Timestamp::now());
    // Wait until the pings that a killed worker had claimed have started elsewhere.
    sleep(OUTAGE).await;
    sheet.delay("Delay when a server is killed", &APPS, &without_server, 2).await;

    let pings = pings::during(world, &[all]);
    let seconds = pings::seconds(&pings);
    let good = seconds.iter().filter(|good| **good).count();
    let prompt = pings.iter().filter(|ping| ping.was_prompt()).count();
    let value = format!(
        "{good} of {} over both apps, with {kills} kills; {prompt} of {} pings were prompt",
        seconds.len(),
        pings.len()
    );
    sheet.figure(
        "Seconds in which a ping could run",
        value,
        "99.9%",
        good * 1000 >= seconds.len() * 999,
    );
}

pub async fn broker(sheet: &Sheet<'_>) {
    let world = sheet.world;
    let down = stretch(world.control("stop", Service::Broker), OUTAGE).await;
    let starting = stretch(world.control("start", Service::Broker), Duration::ZERO).await;
    queue_returns(sheet, "Back on the queue after RabbitMQ starts").await;
    sheet.delay("Delay with RabbitMQ down", &APPS, &[down, starting], 3).await;

    let limit = async |share| {
        _ = world.stack(&["rabbitmqctl", "set_vm_memory_high_watermark", share]).await
    };
    let blocked = stretch(limit("0"), OUTAGE).await;
    let swept = count_since(sheet, "sweep", blocked.start).await;
    limit("0.4").await;
    queue_returns(sheet, "Back on the queue after the block ends").await;
    sheet.figure("Pings that bypassed the blocked queue", swept, "some", swept > 0);
    sheet.delay("Delay with RabbitMQ blocking publishers", &APPS, &[blocked], 3).await;
}

async fn queue_returns(sheet: &Sheet<'_>, name: &str) {
    let (start, since) = (Instant::now(), Timestamp::now());
    eventually(name, async || (count_since(sheet, "queue", since).await > 0).then_some(())).await;
    sheet.longest(name, [start.elapsed()], 15);
}

async fn count_since(sheet: &Sheet<'_>, via: &str, since: Timestamp) -> usize {
    let since = column(since);
    let sql =
        format!("SELECT COUNT(*) FROM TaskHistory WHERE via = '{via}' AND scheduledAt > '{since}'");
    sheet.world.sql(APPS[0], &sql).await[0].parse().unwrap()
}

pub async fn lock_service(sheet: &Sheet<'_>) {
    const TASKS: usize = 20;
    let world = sheet.world;
    let rows = (0..TASKS).map(|index| {
        let mut row =
            pings::row(APPS[0], format!("mutex-{index}"), from_now(Duration::ZERO), json!({}));
        row.plan.mutex = Some(format!("m{}", index % 5));
        row
    });
    let started = || {
        let starts = world.ledger().into_iter().filter(|line| line.event == Event::Started);
        starts.filter(|line| line.task.starts_with("mutex-")).count()
    };
    world.control("stop", Service::Locks).await;
    let down = stretch(world.insert(&rows.collect::<Vec<_>>()), OUTAGE).await;
    let early = started();
    world.control("start", Service::Locks).await;
    sheet.delay("Delay of other tasks with the lock service down", &APPS, &[down], ON_TIME).await;
    sleep(CALM).await;
    let late = started() - early;
    let value = format!("{early} while it was down, {late} after");
    sheet.figure(
        "Mutex tasks that started",
        value,
        &format!("0, then {TASKS}"),
        (early, late) == (0, TASKS),
    );
}

pub async fn one_database(sheet: &Sheet<'_>) {
    let [other, unlucky] = APPS;
    let links = || {
        let links = sheet.world.members.iter().flat_map(|it| it.apps.iter().zip(&it.databases));
        links.filter(|(app, _)| **app == unlucky).map(|(_, link)| link)
    };
    for (state, how) in [("down", Proxy::cut as fn(&Proxy)), ("hanging", Proxy::stall)] {
        let outage = stretch(async { links().for_each(how) }, OUTAGE).await;
        links().for_each(Proxy::restore);
        let name = format!("Delay with another app's database {state}");
        sheet.delay(&name, &[other], &[outage], ON_TIME).await;
    }
}

//! Kills, freezes and restarts processes and services, and flushes Redis.

use fastrand::Rng;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::chaos::member::Member;
use crate::chaos::record::{Freeze, Harm};
use crate::chaos::world::{Service, World};

pub async fn end(world: &World, member: &Member, signal: Signal, mut rng: Rng) -> String {
    let mut hold = member.hold(world).await;
    let pid = hold.process().pid();
    hold.end(signal).await;
    let absence = world.options.lease.mul_f64(rng.f64() / 2.0);
    sleep(absence).await;
    hold.start().await;
    format!("{} (pid {pid}), away for {absence:.1?}", member.name)
}

pub async fn freeze(world: &World, member: &Member, leases: f64, mut rng: Rng) -> String {
    let mut hold = member.hold(world).await;
    if hold.has_exited() {
        return format!("{}, which had crashed", member.name);
    }
    let length = world.options.lease.mul_f64(leases * (0.75 + rng.f64() / 2.0));
    let (pid, from) = (hold.process().pid(), Timestamp::now());
    hold.process().signal(Signal::SIGSTOP);
    sleep(length).await;
    hold.process().signal(Signal::SIGCONT);
    world.record().freezes.push(Freeze { pid, from, until: Timestamp::now() });
    format!("{} (pid {pid}), for {length:.1?}", member.name)
}

pub async fn restart(world: &World, service: Service, verb: &str) -> String {
    let _down = world.uptime(service).write().await;
    let from = Timestamp::now();
    world.control(verb, service).await;
    world.control("start", service).await;
    let until = Timestamp::now();
    world.record().harms.push(Harm { pid: None, from, until });
    format!("back after {:.1?}", until.duration_since(from).unsigned_abs())
}

/// Redis loses its keys but keeps its connections, so its clients get no error.
pub async fn flush_redis(world: &World) -> String {
    let _up = world.uptime(Service::Locks).read().await;
    let (url, from) = (world.url(Service::Locks), Timestamp::now());
    let mut redis = TcpStream::connect(url.trim_start_matches("redis://")).await.unwrap();
    redis.write_all(b"FLUSHALL\r\n").await.unwrap();
    assert_eq!(redis.read_u8().await.unwrap(), b'+', "Redis refused FLUSHALL");
    world.record().harms.push(Harm { pid: None, from, until: Timestamp::now() });
    "all keys".into()
}

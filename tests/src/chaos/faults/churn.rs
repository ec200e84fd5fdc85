//! Drains a worker and enables it again, as an operator would.

use fastrand::Rng;
use taskbell::{Client, Settings, WorkerState};
use tokio::time::sleep;

use crate::chaos::member::Member;
use crate::chaos::world::{Service, World};

pub async fn drain(world: &World, member: &Member, mut rng: Rng) -> Option<String> {
    let hold = member.hold(world).await;
    let _up = world.uptime(Service::Database).read().await;
    let settings = Settings::new(world.database_url(member.apps[0]));
    let operator = Client::connect(settings).await.unwrap().operator("chaos");
    let (pid, workers) = (hold.process().pid(), operator.workers().await.unwrap());
    let id = workers
        .into_iter()
        .find(|worker| worker.pid == pid && worker.state != WorkerState::Gone)?
        .id;

    let length = world.options.lease.mul_f64(rng.f64());
    operator.drain_worker(&id).await.unwrap();
    sleep(length).await;
    operator.enable_worker(&id).await.unwrap();
    Some(format!("{} (pid {pid}), for {length:.1?}", member.name))
}

//! The kinds of fault, and when each happens.

mod churn;
mod edits;
mod links;
mod processes;
mod queues;

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use tokio::time::sleep;

use self::Action::*;
use self::edits::Change;
use super::member::Role::{self, Server, Worker};
use super::world::Service::{self, Broker, Database, Locks};
use super::world::World;
use crate::proxy::Proxy;

#[derive(Clone, Copy)]
enum Action {
    End(Role, Signal),
    Drain,
    /// For about this many leases.
    Freeze(Role, f64),
    /// After this verb of `scripts/stack`.
    Restart(Service, &'static str),
    Disturb(Role, &'static [Service], fn(&Proxy)),
    LoseReply(Role, &'static str),
    PurgeQueues,
    DeleteQueues,
    DuplicateMessages,
    EditRows(Change),
}

const ALL: &[Service] = &[Database, Broker, Locks];
/// As the MySQL protocol frames them. Only a handler's transaction sends the word alone.
const STEP_COMMIT: &str = "\x03COMMIT;";
const HANDLER_COMMIT: &str = "\x07\0\0\0\x03COMMIT";

/// A name, a weight and an action.
const FAULTS: &[(&str, usize, Action)] = &[
    ("kill a worker", 8, End(Worker, SIGKILL)),
    ("kill a server", 5, End(Server, SIGKILL)),
    ("terminate a worker", 3, End(Worker, SIGTERM)),
    ("drain a worker", 4, Drain),
    ("freeze a worker past its lease", 7, Freeze(Worker, 1.5)),
    ("freeze a worker briefly", 3, Freeze(Worker, 0.7)),
    ("freeze a server", 4, Freeze(Server, 1.2)),
    ("restart the database", 1, Restart(Database, "stop")),
    ("crash the database", 1, Restart(Database, "kill")),
    ("restart the broker", 1, Restart(Broker, "stop")),
    ("restart the lock service", 1, Restart(Locks, "stop")),
    ("crash the lock service", 1, Restart(Locks, "kill")),
    ("cut a worker from the database", 3, Disturb(Worker, &[Database], Proxy::cut)),
    ("cut a worker from the lock service", 2, Disturb(Worker, &[Locks], Proxy::cut)),
    ("cut a worker from the broker", 2, Disturb(Worker, &[Broker], Proxy::cut)),
    ("cut a server from everything", 2, Disturb(Server, ALL, Proxy::cut)),
    ("stall a worker's database", 3, Disturb(Worker, &[Database], Proxy::stall)),
    ("stall a worker's lock service", 2, Disturb(Worker, &[Locks], Proxy::stall)),
    ("stall all of a worker's links", 2, Disturb(Worker, ALL, Proxy::stall)),
    ("stall a server's database", 2, Disturb(Server, &[Database], Proxy::stall)),
    ("stall a server's broker", 2, Disturb(Server, &[Broker], Proxy::stall)),
    ("lose the reply to a handler's COMMIT", 4, LoseReply(Worker, HANDLER_COMMIT)),
    ("lose the reply to a worker's COMMIT", 4, LoseReply(Worker, STEP_COMMIT)),
    ("lose the reply to a server's COMMIT", 3, LoseReply(Server, STEP_COMMIT)),
    ("purge queues", 2, PurgeQueues),
    ("delete queues", 2, DeleteQueues),
    ("duplicate messages", 4, DuplicateMessages),
    ("pause rows", 2, EditRows(Change::Pause)),
    ("reschedule rows", 2, EditRows(Change::Reschedule)),
    ("delete rows", 2, EditRows(Change::Delete)),
    ("replace rows", 2, EditRows(Change::Replace)),
];

const USUAL_GAP: Duration = Duration::from_secs(3);

pub fn parse_filter(text: &str) -> Result<String, String> {
    let names: Vec<_> = FAULTS.iter().map(|(name, ..)| *name).collect();
    match names.iter().any(|name| name.contains(text)) {
        true => Ok(text.to_owned()),
        false => Err(format!("the faults are: {}", names.join(", "))),
    }
}

/// Injects one fault of each kind and then more by weight. They overlap, unless they need the same
/// process or service. Gives the names of those that took place.
pub async fn inject(world: &World, mut rng: Rng) -> Vec<&'static str> {
    let options = &world.options;
    let only = options.only.as_deref().unwrap_or("");
    let mut deck: Vec<_> = FAULTS.iter().filter(|(name, ..)| name.contains(only)).collect();
    let weighted: Vec<_> = deck.iter().flat_map(|fault| vec![*fault; fault.1]).collect();
    let usual = options.duration.div_duration_f64(USUAL_GAP) as usize;
    let count = options.faults.unwrap_or(usual.max(deck.len()));
    rng.shuffle(&mut deck);
    deck.resize_with(count, || weighted[rng.usize(..weighted.len())]);

    let faults = deck.into_iter().enumerate().map(|(index, (name, _, action))| {
        let mut rng = rng.fork();
        async move {
            sleep(options.duration.mul_f64((index as f64 + rng.f64()) / count as f64)).await;
            let target = act(world, *action, rng).await;
            println!(
                "{:.3} {name}: {}",
                Timestamp::now(),
                target.as_deref().unwrap_or("no chance to")
            );
            target.map(|_| *name)
        }
    });
    let (names, ()) = tokio::join!(join_all(faults), sleep(options.duration));
    names.into_iter().flatten().collect()
}

/// Says what it hit, if anything, once all is as it was before.
async fn act(world: &World, action: Action, mut rng: Rng) -> Option<String> {
    let mut member = |role| rng.choice(world.members(role)).expect("each role has members");
    Some(match action {
        End(role, signal) => processes::end(world, member(role), signal, rng).await,
        Drain => churn::drain(world, member(Worker), rng).await?,
        Freeze(role, leases) => processes::freeze(world, member(role), leases, rng).await,
        Restart(service, verb) => processes::restart(world, service, verb).await,
        Disturb(role, services, how) => {
            links::disturb(world, member(role), services, how, rng).await
        }
        LoseReply(role, request) => links::lose_reply(world, member(role), request).await?,
        PurgeQueues => queues::empty(world, false, rng).await,
        DeleteQueues => queues::empty(world, true, rng).await,
        DuplicateMessages => queues::duplicate(world, rng).await?,
        EditRows(change) => edits::edit(world, change, rng).await?,
    })
}

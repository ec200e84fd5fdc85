//! The kinds of fault, and how often each is chosen.

mod churn;
mod database;
mod edits;
mod links;
mod obstacles;
mod processes;
mod queues;
mod timetable;

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};

use self::Action::*;
use self::edits::Change;
use self::obstacles::Obstacle;
pub use self::obstacles::{RETIRE, SETUP};
use super::member::Role::{self, Server, Worker};
use super::world::Service::{self, Broker, Database, Locks};
use super::world::World;
use crate::proxy::Proxy;

#[derive(Clone, Copy)]
enum Action {
    End(Role, Signal),
    Drain,
    /// Freezes a process for about this many lease lengths.
    Freeze(Role, f64),
    /// Ends the service with this `scripts/stack` command, and starts it again.
    Restart(Service, &'static str),
    Disturb(Role, &'static [Service], fn(&Proxy)),
    LoseReply(Role, &'static str),
    PurgeQueues,
    DeleteQueues,
    DuplicateMessages,
    EditRows(Change),
    WipeRedis,
    FlushRedis,
    SwitchOver,
    StepClockBack,
    StepClockForward,
    Alter,
    /// Blocks only some rows or one type. All other tasks must stay on time.
    Obstruct(Obstacle),
}

/// A fault's name, its weight in the random choice, and its action.
type Fault = (&'static str, usize, Action);

const ALL: &[Service] = &[Database, Broker, Locks];
/// The start of the MySQL packets that commit the store's own transaction and a handler's. They
/// differ in how they reset the session afterwards.
const STEP_COMMIT: &str = "\x03COMMIT; SET wait_timeout";
const HANDLER_COMMIT: &str = "\x03COMMIT; SET SESSION";

const FAULTS: &[Fault] = &[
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
    ("restart Redis without its data", 1, WipeRedis),
    ("flush Redis", 1, FlushRedis),
    ("switch over to the replica", 1, SwitchOver),
    ("step the database's clock back an hour", 1, StepClockBack),
    ("step the database's clock forward 30 s", 1, StepClockForward),
    ("keep an ALTER waiting", 1, Alter),
    ("obstruct rows by row locks", 2, Obstruct(Obstacle::RowLocks)),
    ("obstruct rows by gap locks", 3, Obstruct(Obstacle::GapLocks)),
    ("obstruct rows by a failing trigger", 3, Obstruct(Obstacle::FailingTrigger)),
    ("obstruct rows by a waiting trigger", 3, Obstruct(Obstacle::WaitingTrigger)),
    ("obstruct a type by hung handlers", 2, Obstruct(Obstacle::HungType)),
];

const USUAL_GAP: Duration = Duration::from_secs(3);

pub fn parse_filter(text: &str) -> Result<String, String> {
    let names: Vec<_> = FAULTS.iter().map(|(name, ..)| *name).collect();
    match names.iter().any(|name| name.contains(text)) {
        true => Ok(text.to_owned()),
        false => Err(format!("the faults are: {}", names.join(", "))),
    }
}

/// Injects one fault of each kind, and then more that are chosen by weight. Faults overlap unless
/// they need the same process or service. Returns the names of those that took place.
pub async fn inject(world: &World, mut rng: Rng) -> Vec<&'static str> {
    let options = &world.options;
    let only = options.only.as_deref().unwrap_or("");
    let mut deck: Vec<_> = FAULTS.iter().filter(|(name, ..)| name.contains(only)).collect();
    let weighted: Vec<_> = deck.iter().flat_map(|fault| vec![*fault; fault.1]).collect();
    let usual = options.duration.div_duration_f64(USUAL_GAP) as usize;
    let count = options.faults.unwrap_or(usual.max(deck.len()));
    rng.shuffle(&mut deck);
    deck.resize_with(count, || weighted[rng.usize(..weighted.len())]);
    timetable::follow(world, &deck, rng).await
}

/// Injects one fault and undoes it. Returns a description of its target, or `None` if it found
/// nothing to hit.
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
        WipeRedis | FlushRedis if world.options.locks != "redis" => return None,
        WipeRedis => processes::restart(world, Locks, "wipe").await,
        FlushRedis => processes::flush_redis(world).await,
        SwitchOver => database::switch_over(world).await,
        StepClockBack => database::step_clock_back(world, rng).await,
        StepClockForward => database::step_clock_forward(world).await,
        Alter => database::alter(world, rng).await,
        Obstruct(obstacle) => obstacles::obstruct(world, obstacle, rng).await,
    })
}

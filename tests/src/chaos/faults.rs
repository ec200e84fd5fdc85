//! The kinds of fault, and how often each is chosen.

mod blockers;
mod commits;
mod database;
mod drain;
mod edits;
mod failovers;
mod network;
mod processes;
mod queues;
mod timing;

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal::{self, SIGKILL, SIGSTOP, SIGTERM};

use self::Action::*;
use self::blockers::Blocker;
pub use self::blockers::FINISH_GAP_TASKS;
use self::commits::Point::{self, AfterCommit, BeforeCommit, BeforeMark};
use self::edits::Change;
use self::failovers::BrokerNode::{self, Home, InUse};
use super::Options;
use super::cluster::Cluster;
use super::cluster::Service::{self, Broker, Database, Locks};
use super::dialect::{CommitText, Dialect};
use super::gateway::Language::{self, Java, Python};
use super::node::Role::{self, Gateway, Server, Worker};
use crate::proxy::Proxy;

#[derive(Clone, Copy)]
enum Action {
    End(Role, Signal),
    Drain,
    /// Freezes a process for about this many lease lengths.
    Freeze(Role, f64),
    /// Kills or freezes a gateway worker at a point of its commits. The run fails if this misses.
    Interrupt(Language, Point, Signal),
    /// Ends the service with this `scripts/stack` command, and starts it again.
    Restart(Service, &'static str),
    Disturb(Role, &'static [Service], fn(&Proxy)),
    LoseReply(Role, fn(&Dialect) -> CommitText),
    PurgeQueues,
    DeleteQueues,
    DuplicateMessages,
    EditRows(Change),
    WipeRedis,
    FlushRedis,
    /// Applies this `scripts/stack` command to a node of a cluster, and undoes it.
    LoseBrokerNode(BrokerNode, &'static str),
    LoseLockLeader(&'static str),
    PromoteStaleReplica,
    SwitchOver,
    PromoteAfterCrash,
    JumpClockBack,
    JumpClockForward,
    Alter,
    /// Blocks only some rows or one type. All other tasks must stay on time.
    Block(Blocker),
}

/// A fault's name, its weight in the random choice, and its action.
type Fault = (&'static str, usize, Action);

const ALL: &[Service] = &[Database, Broker, Locks];
const STORE_COMMIT: fn(&Dialect) -> CommitText = |dialect| dialect.store_commit;
const HANDLER_COMMIT: fn(&Dialect) -> CommitText = |dialect| dialect.handler_commit;
const DRIVER_COMMIT: fn(&Dialect) -> CommitText = |dialect| dialect.driver_commit;

const FAULTS: &[Fault] = &[
    ("kill a worker", 8, End(Worker, SIGKILL)),
    ("kill a server", 5, End(Server, SIGKILL)),
    ("terminate a worker", 3, End(Worker, SIGTERM)),
    ("drain a worker", 4, Drain),
    ("freeze a worker past its lease", 7, Freeze(Worker, 1.5)),
    ("freeze a worker briefly", 3, Freeze(Worker, 0.7)),
    ("freeze a server", 4, Freeze(Server, 1.2)),
    ("kill Java before the mark", 1, Interrupt(Java, BeforeMark, SIGKILL)),
    ("kill Java between mark and commit", 1, Interrupt(Java, BeforeCommit, SIGKILL)),
    ("kill Java after the commit", 1, Interrupt(Java, AfterCommit, SIGKILL)),
    ("freeze Java before the mark", 1, Interrupt(Java, BeforeMark, SIGSTOP)),
    ("freeze Java between mark and commit", 1, Interrupt(Java, BeforeCommit, SIGSTOP)),
    ("freeze Java after the commit", 1, Interrupt(Java, AfterCommit, SIGSTOP)),
    ("kill Python before the mark", 1, Interrupt(Python, BeforeMark, SIGKILL)),
    ("kill Python between mark and commit", 1, Interrupt(Python, BeforeCommit, SIGKILL)),
    ("kill Python after the commit", 1, Interrupt(Python, AfterCommit, SIGKILL)),
    ("freeze Python before the mark", 1, Interrupt(Python, BeforeMark, SIGSTOP)),
    ("freeze Python between mark and commit", 1, Interrupt(Python, BeforeCommit, SIGSTOP)),
    ("freeze Python after the commit", 1, Interrupt(Python, AfterCommit, SIGSTOP)),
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
    ("lose the reply to a worker's COMMIT", 4, LoseReply(Worker, STORE_COMMIT)),
    ("lose the reply to a server's COMMIT", 3, LoseReply(Server, STORE_COMMIT)),
    ("lose the reply to Java's COMMIT", 2, LoseReply(Gateway(Java), DRIVER_COMMIT)),
    ("lose the reply to Python's COMMIT", 2, LoseReply(Gateway(Python), DRIVER_COMMIT)),
    ("purge queues", 2, PurgeQueues),
    ("delete queues", 2, DeleteQueues),
    ("duplicate messages", 4, DuplicateMessages),
    ("pause rows", 2, EditRows(Change::Pause)),
    ("reschedule rows", 2, EditRows(Change::Reschedule)),
    ("delete rows", 2, EditRows(Change::Delete)),
    ("replace rows", 2, EditRows(Change::Replace)),
    ("restart Redis without its data", 1, WipeRedis),
    ("flush Redis", 1, FlushRedis),
    ("fail over the broker: kill the node in use", 1, LoseBrokerNode(InUse, "kill")),
    ("fail over the broker: freeze the node in use", 1, LoseBrokerNode(InUse, "freeze")),
    ("fail over the broker: stop a queue's node", 1, LoseBrokerNode(Home, "stop")),
    ("fail over the broker: freeze a queue's node", 1, LoseBrokerNode(Home, "freeze")),
    ("fail over the locks: kill the leader", 1, LoseLockLeader("kill")),
    ("fail over the locks: freeze the leader", 1, LoseLockLeader("freeze")),
    ("fail over the locks: promote a stale replica", 1, PromoteStaleReplica),
    ("switch over to the replica", 1, SwitchOver),
    ("crash the database and promote the replica", 1, PromoteAfterCrash),
    ("step the database's clock back an hour", 1, JumpClockBack),
    ("step the database's clock forward 30 s", 1, JumpClockForward),
    ("keep an ALTER waiting", 1, Alter),
    ("obstruct rows by row locks", 2, Block(Blocker::RowLocks)),
    ("obstruct rows by gap locks", 3, Block(Blocker::GapLocks)),
    ("obstruct rows by foreign keys' locks", 3, Block(Blocker::KeyLocks)),
    ("obstruct rows by a failing trigger", 3, Block(Blocker::FailingTrigger)),
    ("obstruct rows by a waiting trigger", 3, Block(Blocker::WaitingTrigger)),
    ("obstruct a type by hung handlers", 2, Block(Blocker::HungType)),
];

const DEFAULT_FAULT_INTERVAL: Duration = Duration::from_secs(3);

impl Action {
    fn is_failover(self) -> bool {
        matches!(self, LoseBrokerNode(..) | LoseLockLeader(_) | PromoteStaleReplica)
    }

    /// Only a cluster can fail over, and no proxy can come before a clustered Redis.
    fn suits(self, Options { database, broker, locks, .. }: &Options) -> bool {
        match self {
            LoseBrokerNode(..) => broker == "rabbitmq-cluster",
            LoseLockLeader(_) => !matches!(locks.as_str(), "redis" | "zookeeper"),
            PromoteStaleReplica => locks.starts_with("redis-"),
            Disturb(_, [Locks], _) => !locks.starts_with("redis-"),
            PromoteAfterCrash => database.can_fail_over,
            Block(Blocker::GapLocks) => database.has_gap_locks,
            Block(Blocker::KeyLocks) => !database.has_gap_locks,
            _ => true,
        }
    }
}

pub fn parse_filter(text: &str) -> Result<String, String> {
    let names: Vec<_> = FAULTS.iter().map(|(name, ..)| *name).collect();
    match names.iter().any(|name| name.contains(text)) {
        true => Ok(text.to_owned()),
        false => Err(format!("the faults are: {}", names.join(", "))),
    }
}

/// Injects one fault of each kind, and then more that are chosen by weight. Faults overlap unless
/// they need the same process or service. Returns the names of those that took place.
pub async fn inject(cluster: &Cluster, mut rng: Rng) -> Vec<&'static str> {
    let options = &cluster.options;
    let only = options.only.as_deref().unwrap_or("");
    let is_wanted = |(name, _, action): &&Fault| name.contains(only) && action.suits(options);
    let mut chosen: Vec<_> = FAULTS.iter().filter(is_wanted).collect();
    assert!(
        !chosen.is_empty(),
        "no fault with `{only}` suits this --database, --broker and --locks"
    );
    cluster.record().has_only_failovers = chosen.iter().all(|(.., action)| action.is_failover());
    let weighted: Vec<_> = chosen.iter().flat_map(|fault| vec![*fault; fault.1]).collect();
    let usual = options.duration.div_duration_f64(DEFAULT_FAULT_INTERVAL) as usize;
    let count = options.faults.unwrap_or(usual.max(chosen.len()));
    rng.shuffle(&mut chosen);
    chosen.resize_with(count, || weighted[rng.usize(..weighted.len())]);
    timing::inject_over_time(cluster, &chosen, rng).await
}

/// Injects one fault and undoes it. Returns a description of its target, or `None` if it found
/// nothing to hit.
async fn act(cluster: &Cluster, action: Action, mut rng: Rng) -> Option<String> {
    let mut node = |role| rng.choice(cluster.nodes(role)).expect("each role has members");
    Some(match action {
        End(role, signal) => processes::end(cluster, node(role), signal, rng).await,
        Drain => drain::drain(cluster, node(Worker), rng).await?,
        Freeze(role, leases) => processes::freeze(cluster, node(role), leases, rng).await,
        Interrupt(language, point, signal) => {
            commits::interrupt(cluster, language, point, signal, rng).await?
        }
        Restart(service, verb) => processes::restart(cluster, service, verb).await,
        Disturb(role, services, how) => {
            network::disturb(cluster, node(role), services, how, rng).await
        }
        LoseReply(role, commit) => {
            network::lose_reply(cluster, node(role), commit(cluster.dialect()), rng).await?
        }
        PurgeQueues => queues::empty(cluster, false, rng).await,
        DeleteQueues => queues::empty(cluster, true, rng).await,
        DuplicateMessages => queues::duplicate(cluster, rng).await?,
        EditRows(change) => edits::edit(cluster, change, rng).await?,
        WipeRedis | FlushRedis if cluster.options.locks != "redis" => return None,
        WipeRedis => processes::restart(cluster, Locks, "wipe").await,
        FlushRedis => processes::flush_redis(cluster).await,
        LoseBrokerNode(which, verb) => failovers::lose_broker_node(cluster, which, verb, rng).await,
        LoseLockLeader(verb) => failovers::lose_lock_leader(cluster, verb).await,
        PromoteStaleReplica => failovers::promote_stale_replica(cluster).await,
        SwitchOver => database::switch_over(cluster).await,
        PromoteAfterCrash => database::promote_after_crash(cluster).await,
        JumpClockBack => database::jump_clock_back(cluster, rng).await,
        JumpClockForward => database::jump_clock_forward(cluster).await,
        Alter => database::alter(cluster, rng).await,
        Block(blocker) => blockers::block(cluster, blocker, rng).await,
    })
}

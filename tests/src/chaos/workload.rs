//! The kinds of task that the harness inserts, and how many of each.

mod row;

use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::Rate::{AtStart, Burst, PerLease, Rest, Share};
pub use self::row::Row;
use super::cluster::{APPS, Cluster};
use super::gateway::{HANDLERS, Handler};
use super::record::Planned;
use super::{flow, refunds};

/// A kind of task. An attempt writes its effect, sleeps, and then fails or succeeds.
#[derive(Clone, Copy)]
pub struct Kind {
    /// The start of the tasks' ids, and their type unless they have a `handler`.
    pub name: &'static str,
    /// The Java or Python handler that runs the tasks in place of the Rust workers.
    pub handler: Option<Handler>,
    pub frequency: Rate,
    /// The time between rounds, in seconds. It must divide a minute evenly.
    pub period: Option<u64>,
    pub shards: u32,
    /// Each task gets one of these at random. Both apps use the same names.
    pub mutexes: &'static [&'static str],
    /// Each task gets one of these at random.
    pub groups: &'static [&'static str],
    /// How long an attempt sleeps, in lease lengths, so that a short lease makes the whole run
    /// short.
    pub work: f64,
    pub has_effect: bool,
    /// Only for a `handler` that can checkpoint. It sleeps after each.
    pub checkpoints: u32,
    pub failures: u32,
    /// Whether an attempt first goes through the steps of a refund.
    pub is_refund: bool,
    /// Additional `options` for the row, as JSON.
    pub options: &'static str,
}

/// How many tasks of a kind the workload inserts.
#[derive(Clone, Copy)]
pub enum Rate {
    /// This share of `--rate`, which is first capped at `MAX_MIXED_RATE`.
    Share(f64),
    /// The part of `--rate` that the shares leave over.
    Rest,
    PerLease(f64),
    /// This many at once for each app, once a lease but at most every `MIN_BURST_INTERVAL`.
    Burst(u32),
    /// This many tasks, all inserted at the start.
    AtStart(u32),
}

/// The workload inserts none of these: the faults that edit rows insert their own.
pub const EDITED: Kind = Kind {
    name: "edited",
    handler: None,
    frequency: AtStart(0),
    period: None,
    shards: 1,
    mutexes: &[],
    groups: &[],
    work: 0.1,
    has_effect: true,
    checkpoints: 0,
    failures: 0,
    is_refund: false,
    options: "{}",
};
pub const SHORT: Kind = Kind { work: 0.0, ..EDITED };
/// Unaffected and blocked tasks share this type, so that they end up in the same batches.
pub const UNAFFECTED: Kind = Kind { name: "bystander", ..SHORT };
pub const HUNG: [Kind; 2] = [Kind { name: "hung", ..SHORT }, Kind { name: "hung-too", ..SHORT }];
/// Tasks that pause for a fault at a point of their commit.
pub const PAUSED: Kind = Kind { name: "paused", ..SHORT };
const SPREAD: Kind = Kind { shards: 4, work: 0.02, ..EDITED };
const CRON: Kind = Kind { period: Some(2), work: 0.01, ..EDITED };
pub const REFUND: Kind = Kind { name: "refund", is_refund: true, ..SHORT };
/// A refund holds its mutex for long, and would delay the other kinds if it shared theirs.
const REFUND_MUTEX: Kind = Kind { name: "refund-mutex", mutexes: &["r1", "r2", "r3"], ..REFUND };
const BUSY_MUTEXES: &[&str] = &["m1", "m2", "m3", "m4"];

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    Kind { name: "plain", frequency: Rest, has_effect: false, ..SHORT },
    Kind { name: "effect", frequency: Share(0.10), ..SHORT },
    Kind { name: "retrying", frequency: Share(0.01), failures: 2, ..SHORT },
    Kind { name: "sharded", frequency: Share(0.01), shards: 3, work: 0.005, ..SHORT },
    Kind { name: "average", frequency: Share(0.004), options: r#"{"strategy": "average"}"#, ..SPREAD },
    Kind { name: "odevity", frequency: Share(0.002), options: r#"{"strategy": "odevity"}"#, ..SPREAD },
    Kind { name: "rotated", frequency: Share(0.002), options: r#"{"strategy": "round_robin"}"#, ..SPREAD },
    Kind { name: "weighted", frequency: Share(0.002), options: r#"{"strategy": "weighted"}"#, ..SPREAD },
    Kind { name: "mutex", frequency: PerLease(15.0), mutexes: BUSY_MUTEXES, work: 0.01, ..SHORT },
    // These run for longer than a lease, so faults hit running attempts, and a frozen attempt wakes
    // up while its replacement still runs.
    Kind { name: "long", frequency: PerLease(8.0), work: 1.5, ..SHORT },
    Kind { name: "long-mutex", frequency: PerLease(0.25), mutexes: &["slow"], work: 1.2, ..SHORT },
    Kind { name: "long-mutex-rival", frequency: PerLease(2.0), mutexes: &["slow"], ..SHORT },
    Kind { name: "cron", frequency: AtStart(4), ..CRON },
    Kind { name: "cron-sharded", frequency: AtStart(2), shards: 3, ..CRON },
    Kind { name: "cron-spread", frequency: AtStart(2), shards: 4, options: r#"{"strategy": "average"}"#, ..CRON },
    Kind { name: "cron-mutex", frequency: AtStart(2), period: Some(5), mutexes: BUSY_MUTEXES, ..CRON },
    Kind { frequency: PerLease(6.0), ..REFUND },
    Kind { frequency: PerLease(1.0), ..REFUND_MUTEX },
    EDITED,
    UNAFFECTED,
    HUNG[0],
    HUNG[1],
];

/// Each Java and Python handler gets these. They do not grow with `--rate`.
#[rustfmt::skip]
const GATEWAY_KINDS: &[Kind] = &[
    Kind { name: "effect", frequency: PerLease(3.0), ..SHORT },
    Kind { name: "retrying", frequency: PerLease(0.5), failures: 2, ..SHORT },
    Kind { name: "sharded", frequency: PerLease(0.5), shards: 3, work: 0.005, ..SHORT },
    Kind { name: "mutex", frequency: PerLease(0.5), mutexes: BUSY_MUTEXES, work: 0.01, ..SHORT },
    Kind { name: "checkpoints", frequency: PerLease(1.0), checkpoints: 4, work: 0.08, ..SHORT },
    Kind { name: "long", frequency: PerLease(0.5), work: 1.1, ..SHORT },
    Kind { name: "cron", frequency: AtStart(1), period: Some(5), ..CRON },
    Kind { frequency: PerLease(1.5), ..REFUND },
    Kind { frequency: PerLease(0.25), ..REFUND_MUTEX },
];

pub fn rust_kinds() -> impl Iterator<Item = Kind> {
    KINDS.iter().copied().chain(flow::KINDS.iter().map(|(kind, _)| *kind))
}

pub fn all_kinds() -> impl Iterator<Item = Kind> {
    let through_gateway = HANDLERS.into_iter().flat_map(|handler| {
        let kinds = GATEWAY_KINDS.iter().map(move |kind| Kind { handler: Some(handler), ..*kind });
        kinds.filter(move |kind| handler.can_checkpoint || kind.checkpoints == 0)
    });
    rust_kinds().chain(through_gateway)
}

/// Tasks above this rate per second are all `plain`. The other kinds use a transaction, which costs
/// so much more that a small machine would fall far behind.
const MAX_MIXED_RATE: f64 = 250.0;
/// A rate limit does not grow with a shorter lease, so more bursts would outrun it.
const MIN_BURST_INTERVAL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(500);
const MAX_DELAY_MILLIS: u64 = 1000;

impl Kind {
    /// Builds a row that is due within a second of `now` or, if it recurs, at its first fire time
    /// after that.
    pub fn row(
        &self,
        app: &'static str,
        id: String,
        now: Timestamp,
        lease: Duration,
        rng: &mut Rng,
    ) -> Row {
        let mut due = after(now, Duration::from_millis(rng.u64(..MAX_DELAY_MILLIS)));
        if let Some(period) = self.period.map(|period| period as i64) {
            due = Timestamp::from_second((due.as_second() / period + 1) * period).unwrap();
        }
        let script = self.script(lease, rng);

        let mut options: Value = serde_json::from_str(self.options).expect("options are JSON");
        // Faults also make handlers fail and rounds late. Neither should make Taskbell give up or
        // skip a run.
        options["max_attempts"] = 20.into();
        options["misfire"] = "all".into();
        if self.handler.is_some() {
            // The default of the Rust workers' handler.
            options["backoff"] = "20ms".into();
        }
        if self.shards > 1 {
            options["shards"] = self.shards.into();
        }
        let Self { shards, has_effect, checkpoints, failures, .. } = *self;
        let period = self.period.map(Duration::from_secs);
        let mutex = rng.choice(self.mutexes).map(|mutex| mutex.to_string());
        let mut row = Row {
            plan: Planned {
                app,
                id,
                due,
                period,
                shards,
                mutex,
                is_ordered: options["ordered"] == true,
                group: rng.choice(self.groups).map(|group| group.to_string()),
                has_effect,
                checkpoints,
                failures,
                refund: None,
                edit: None,
            },
            task_type: self.task_type(),
            cron: self.period.map(|period| format!("0/{period} * * * * ?")),
            script,
            options,
        };
        if self.is_refund {
            refunds::add_to(&mut row, refunds::plan(lease, rng));
        }
        row
    }

    pub fn task_type(&self) -> &'static str {
        self.handler.map_or(self.name, |handler| handler.task_type)
    }

    fn script(&self, lease: Duration, rng: &mut Rng) -> Value {
        let Self { checkpoints, failures, .. } = *self;
        let work = lease.mul_f64(self.work).as_millis() as u64;
        if self.handler.is_some() {
            return json!({
                "sleep": work, "retrySleep": work, "checkpoints": checkpoints, "failures": failures,
            });
        }
        let mut steps = Vec::from_iter(self.has_effect.then(|| json!("fenced_effect")));
        steps.extend((work > 0).then(|| json!({"sleep": work})));
        // Vary the order, since a transaction that opens late survives more faults than one that
        // opens early.
        rng.shuffle(&mut steps);
        let failing = [steps.clone(), vec![json!({"fail": "on purpose"})]].concat();
        json!({"attempts": vec![failing; failures as usize], "do": steps})
    }

    /// Returns the app and the id of the workload's task with this number.
    fn place(&self, number: usize) -> (&'static str, String) {
        match self.handler {
            Some(Handler { language, task_type, .. }) => {
                (language.app(), format!("{}-{task_type}-{number}", self.name))
            }
            None => (APPS[number % APPS.len()], format!("{}-{number}", self.name)),
        }
    }

    fn wanted_after(&self, elapsed: Duration, cluster: &Cluster) -> usize {
        let (rate, max_tasks) = (f64::from(cluster.options.rate), cluster.options.tasks);
        let tasks = (rate * elapsed.as_secs_f64()).min(max_tasks.map_or(f64::MAX, f64::from));
        let mixed = tasks * (MAX_MIXED_RATE / rate).min(1.0);
        let share_of = |kind: &Kind| if let Share(share) = kind.frequency { share } else { 0.0 };
        let wanted = match self.frequency {
            Share(share) => share * mixed,
            Rest => tasks - KINDS.iter().map(share_of).sum::<f64>() * mixed,
            PerLease(count) => count * elapsed.div_duration_f64(cluster.options.lease),
            Burst(count) => {
                let interval = cluster.options.lease.max(MIN_BURST_INTERVAL);
                f64::from(count * APPS.len() as u32) * elapsed.div_duration_f64(interval).ceil()
            }
            AtStart(count) => count.into(),
        };
        wanted.ceil() as usize
    }
}

/// Adds `delay` to `time`, truncated to the milliseconds that a column can hold.
pub fn after(time: Timestamp, delay: Duration) -> Timestamp {
    Timestamp::from_millisecond((time + delay).as_millisecond()).unwrap()
}

pub fn from_now(delay: Duration) -> Timestamp {
    after(Timestamp::now(), delay)
}

/// Inserts tasks at their rates until `is_over`. It catches up after an outage, but not after being
/// paused.
pub async fn feed(cluster: &Cluster, mut rng: Rng, is_over: impl Fn() -> bool) {
    let mut start = Instant::now();
    let mut feeds: Vec<_> = all_kinds().map(|kind| (kind, rng.fork(), 0)).collect();
    while !is_over() {
        if cluster.is_workload_paused.load(Ordering::Relaxed) {
            sleep(TICK).await;
            start += TICK;
            continue;
        }
        let (mut rows, now) = (Vec::new(), cluster.database_time());
        // The order of INSERTs is by the database's clock, so ordered tasks wait while a fault has
        // set that back.
        let steady_clock = cluster.clock.try_lock();
        for (kind, rng, made) in &mut feeds {
            if steady_clock.is_err() && kind.name == flow::ORDERED.name {
                continue;
            }
            while *made < kind.wanted_after(start.elapsed(), cluster) {
                let (app, id) = kind.place(*made);
                let mut row = kind.row(app, id, now, cluster.options.lease, rng);
                if row.plan.is_ordered {
                    row.plan.mutex = Some(flow::ordered_mutex(app, *made));
                }
                rows.push(row);
                *made += 1;
            }
        }
        cluster.add(rows).await;
        drop(steady_clock);
        sleep(TICK).await;
    }
}

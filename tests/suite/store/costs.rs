//! What runs cost the database, measured by its counters instead of by time. The counters are
//! global, so each test has its own database server.
//!
//! The number of rows read shows the plan of the actual statements better than EXPLAIN does. The
//! tables keep the statistics from when they were empty, which is when planners choose badly.

mod edits;
mod groups;
mod growth;

use std::time::Duration;

use jiff::tz::Offset;
use serde_json::{Value, json};
use taskbell_backends::store::{
    Claim, Claimant, CommitResult, Committed, EditScan, Offer, QueueRoom, Store, StoreError,
    StoreOptions,
};
use taskbell_core::name::Name;
use taskbell_core::rules::{Ending, Report};
use taskbell_core::worker::Registration;

use crate::services::Database;
use crate::sql::Session;
use crate::support::own_stack::OwnStack;
use crate::support::rig::{Rig, ids, in_seconds};

const LEASE: Duration = Duration::from_secs(600);
/// The number of rows of each kind: done, overdue, waiting and in the history.
const ROWS: usize = 5000;
const WAITERS: usize = 1000;

#[derive(Debug)]
struct Cost {
    statements: u64,
    rows_read: u64,
}

struct CostCounter {
    session: Session,
    /// The number of rows that reading the counters adds to them.
    own_rows: u64,
}

impl CostCounter {
    async fn new(db: &Database) -> Self {
        let mut counter = Self { session: Session::open(db).await.unwrap(), own_rows: 0 };
        counter.own_rows = counter.cost_of(async {}).await.1.rows_read;
        counter
    }

    async fn totals(&mut self) -> Cost {
        let show = "SHOW GLOBAL STATUS WHERE Variable_name = 'Questions' \
                    OR Variable_name LIKE 'Handler_read%' OR Variable_name = 'Handler_icp_attempts'";
        let mut totals = Cost { statements: 0, rows_read: 0 };
        for row in self.session.run(show).await.unwrap() {
            let (name, count) = row.split_once('|').unwrap();
            let total = match name {
                "Questions" => &mut totals.statements,
                _ => &mut totals.rows_read,
            };
            *total += count.parse::<u64>().unwrap();
        }
        totals
    }

    async fn cost_of<T>(&mut self, work: impl Future<Output = T>) -> (T, Cost) {
        let (before, done, after) = (self.totals().await, work.await, self.totals().await);
        let rows_read = (after.rows_read - before.rows_read).saturating_sub(self.own_rows);
        (done, Cost { statements: after.statements - before.statements - 1, rows_read })
    }

    /// Also returns the statements that the database received.
    async fn logged_cost_of<T>(&mut self, work: impl Future<Output = T>) -> (T, Cost, Vec<String>) {
        let start = "TRUNCATE mysql.general_log; SET GLOBAL log_output = 'TABLE', general_log = 1";
        self.session.run(start).await.unwrap();
        let (done, cost) = self.cost_of(work).await;
        let read =
            "SET GLOBAL general_log = 0; SELECT CAST(argument AS CHAR) FROM mysql.general_log";
        (done, cost, self.session.run(read).await.unwrap())
    }

    /// Runs a store operation, and fails if it reads more than a small part of any table or queue.
    async fn assert_indexed<T>(
        &mut self,
        what: &str,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> T {
        let (done, cost) = self.cost_of(operation).await;
        assert!(cost.rows_read < WAITERS as u64 * 3 / 4, "{what}: {cost:?}");
        done.unwrap()
    }
}

#[tokio::test]
async fn runs_take_few_statements_and_no_operation_scans_a_table() {
    let (_stack, [url]) = OwnStack::start(&[], ["mysql"]);
    let rig = Rig::on(Database::at(format!("{url}/shop")), Offset::UTC).await;
    let options = StoreOptions::new(1, LEASE);
    let store = Store::open(&rig.db.url.as_str().into(), None, options).await.unwrap();
    let (past, future) = (in_seconds(-60), in_seconds(3600));
    for (prefix, count, columns) in [
        ("done", ROWS, json!({"status": 3, "nextTriggerTime": past})),
        ("due", ROWS, json!({"nextTriggerTime": past})),
        ("later", ROWS, json!({"nextTriggerTime": future})),
        ("canary", ROWS, json!({"nextTriggerTime": future, "canaryVersion": "v2"})),
        ("waiter", WAITERS + 10, json!({"nextTriggerTime": past, "priority": 1, "mutexId": "m"})),
    ] {
        rig.add_many(ids(prefix, count), Value::Null, columns).await;
    }
    rig.sql(
        "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, endedAt) \
         SELECT id, type, 0, 0, 1, 'succeeded', NOW() FROM Task WHERE status = 3",
    )
    .await;
    let mut counter = CostCounter::new(&rig.db).await;

    a_thousand_runs_share_their_statements(&store, &mut counter).await;
    park_the_waiters(&store).await;
    each_operation_uses_an_index(&store, &mut counter).await;
    a_mutex_passes_on_at_a_fixed_cost(&rig, &store, &mut counter).await;
    a_handlers_transaction_adds_few_statements(&store, &mut counter).await;
    runs_are_looked_up_by_task_in_a_table_that_has_shrunk(&rig, &store, &mut counter).await;
}

async fn a_thousand_runs_share_their_statements(store: &Store, counter: &mut CostCounter) {
    let running = async {
        let mut ended = 0;
        while ended < 1000 {
            let opened = open(store, 2, 1000 - ended).await.unwrap();
            let claims = claim(store, &opened).await.unwrap();
            ended += finish(store, &claims, Ending::Succeeded).await.unwrap().history.len();
        }
    };
    let ((), cost) = counter.cost_of(running).await;
    assert!(cost.statements <= 180 && cost.rows_read <= 25_000, "{cost:?}");
}

async fn park_the_waiters(store: &Store) {
    let mut parked = 0;
    while parked < WAITERS {
        let opened = open(store, 1, WAITERS - parked).await.unwrap();
        parked += opened.opened.len();
        let claims = claim(store, &opened).await.unwrap();
        drop(finish(store, &claims, Ending::Blocked).await.unwrap());
    }
}

async fn each_operation_uses_an_index(store: &Store, counter: &mut CostCounter) {
    let due_work = counter.assert_indexed("due work", store.runs().due_work()).await;
    assert_eq!((due_work.due.len(), due_work.upcoming.len()), (2, 1));
    let behind = counter
        .assert_indexed("next round", store.runs().next_round_in(&due_work.due, due_work.now))
        .await;
    assert_eq!(behind, due_work.next_round());
    let (queue, mut room) = ((due_work.due[0].route.clone(), 2), QueueRoom::default());
    counter.assert_indexed("room", store.queues().room_in(vec![queue], &mut room)).await;
    let groups = [(due_work.due[0].clone(), 10)];
    let opened = counter.assert_indexed("open", store.runs().open_rounds(&groups)).await.committed;
    let (queues, now) = counter.assert_indexed("queues", store.queues().list()).await;
    assert_eq!(
        counter.assert_indexed("sweep", store.queues().queued(&queues[0], now, 5)).await.len(),
        5
    );

    let claims = counter.assert_indexed("claim", claim(store, &opened)).await;
    let leases: Vec<_> = claims.iter().map(|claim| claim.lease.clone()).collect();
    assert_eq!(
        counter.assert_indexed("renew", store.runs().renew(&leases, LEASE, &[])).await.len(),
        10
    );
    counter.assert_indexed("expiry", store.runs().expire_leases(drop)).await;
    let ended = counter.assert_indexed("finish", finish(store, &claims, Ending::Succeeded)).await;
    assert_eq!(ended.history.len(), 10);
    drop(counter.assert_indexed("retries", store.queues().wake_delayed()).await);
    let (purged, cost) = counter.cost_of(store.admin().purge_history(LEASE, None)).await;
    assert!(purged.unwrap().next.is_none() && cost.rows_read < ROWS as u64 / 4, "{cost:?}");
}

async fn a_mutex_passes_on_at_a_fixed_cost(rig: &Rig, store: &Store, counter: &mut CostCounter) {
    // Set the fencing token counter far ahead of the clock, so that no statements are spent on
    // raising it.
    rig.sql("INSERT INTO TaskToken (id) VALUES (8000000000000); DELETE FROM TaskToken").await;
    let passing = async {
        let woken = store.queues().wake_waiters(&[Name::fold("m")]).await?;
        let mut claims = claim(store, &woken).await?;
        claims[0].lease =
            store.runs().record_lock(&claims[0].lease, "owner", LEASE).await?.unwrap();
        finish(store, &claims, Ending::Succeeded).await
    };
    let (ended, cost, sent) = counter.logged_cost_of(passing).await;
    assert_eq!(ended.unwrap().history.len(), 1);
    // Connection checks go by the clock, so a slow machine has more of them.
    let checks = sent.iter().filter(|sql| sql.starts_with("SELECT @@read_only,")).count() as u64;
    assert!(cost.statements - checks <= 44 && cost.rows_read < 100, "{cost:?}");
}

async fn a_handlers_transaction_adds_few_statements(store: &Store, counter: &mut CostCounter) {
    let claims = claim(store, &open(store, 2, 2).await.unwrap()).await.unwrap();
    let complete = async |claim: &Claim| {
        let transaction = store.runs().begin_run(claim.lease.token).await.unwrap();
        store.runs().complete(transaction, &claim.lease, None, 0).await.unwrap()
    };
    // The first one opens the connection.
    complete(&claims[0]).await;
    let (result, cost, sent) = counter.logged_cost_of(complete(&claims[1])).await;
    assert!(matches!(result, CommitResult::Committed));
    assert!(cost.statements <= 8 && cost.rows_read < 10, "{cost:?}");
    // A handler may guard its writes with a named lock, which must outlast the commit.
    let sent = sent.join("; ");
    assert!(sent.rfind(" COMMIT").unwrap() < sent.rfind("RELEASE_ALL_LOCKS").unwrap(), "{sent}");
    drop(finish(store, &claims, Ending::Succeeded).await.unwrap());
}

/// As after a burst, the table's statistics say that one task has more runs than the table now
/// holds.
async fn runs_are_looked_up_by_task_in_a_table_that_has_shrunk(
    rig: &Rig,
    store: &Store,
    counter: &mut CostCounter,
) {
    rig.sql(
        "ALTER TABLE TaskRun STATS_AUTO_RECALC = 0; SET sql_mode = ''; \
         CREATE TABLE Kept SELECT * FROM TaskRun; DELETE FROM TaskRun; \
         INSERT INTO TaskRun (taskId, shard, state) \
           SELECT 'wide', ROW_NUMBER() OVER (), 'held' FROM Task WHERE status = 3; \
         ANALYZE TABLE TaskRun; INSERT INTO TaskRun SELECT * FROM Kept",
    )
    .await;
    // Each open table handle in the database server keeps the estimates from when it was opened.
    rig.sql(
        "SELECT 1 FROM TaskRun AS a, TaskRun AS b, TaskRun AS c, TaskRun AS d LIMIT 1; \
         DELETE FROM TaskRun WHERE state = 'held'",
    )
    .await;

    let mut scan = EditScan::default();
    for _ in 0..3 {
        let (edits, cost) = counter.cost_of(store.runs().find_edits(&mut scan)).await;
        assert!(edits.unwrap().has_runs && cost.rows_read < 8 * WAITERS as u64, "{cost:?}");
    }
    let opened = counter.assert_indexed("open", open(store, 2, 10)).await;
    let ids: Vec<_> = opened.messages.into_iter().map(|notice| notice.run.task_id).collect();
    drop(counter.assert_indexed("reconcile", store.runs().reconcile(&ids)).await);
}

/// Opens rounds as a server's poll does, for the due queue of one priority.
async fn open(store: &Store, priority: u8, room: usize) -> Result<Committed, StoreError> {
    let queue = store
        .runs()
        .due_work()
        .await?
        .due
        .into_iter()
        .find(|queue| queue.priority == priority)
        .unwrap();
    store
        .queues()
        .room_in(vec![(queue.route.clone(), priority)], &mut QueueRoom::default())
        .await?;
    Ok(store.runs().open_rounds(&[(queue, room)]).await?.committed)
}

async fn claim(store: &Store, queued: &Committed) -> Result<Vec<Claim>, StoreError> {
    let types = vec![Name::fold("job")];
    let worker = Registration { id: "worker".into(), types, ..Registration::default() };
    let claimant = Claimant { worker, with_round_handlers: Default::default(), lease: LEASE };
    let mut claims = Vec::new();
    for notices in queued.messages.chunks(taskbell_backends::store::RunStore::CLAIM_BATCH) {
        let offers = notices.iter().map(|message| Offer::queued(message.run.clone()));
        claims.extend(store.runs().claim(&claimant, &offers.collect::<Vec<_>>()).await?.claims);
    }
    Ok(claims)
}

async fn finish(store: &Store, claims: &[Claim], ending: Ending) -> Result<Committed, StoreError> {
    let reports = claims.iter().map(|claim| Report::new(claim.lease.clone(), ending.clone()));
    Ok(store.runs().finish(&reports.collect::<Vec<_>>()).await?.committed)
}

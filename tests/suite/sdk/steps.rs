//! Steps before and after a round, run listeners, dataflow and custom shard strategies.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use taskbell::{
    Client, Context, Outcome, Schedule, ShardResult, ShardStrategy, Stop, Strategy, Task, Worker,
    WorkerBuilder, WorkerInfo, dataflow,
};

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::Rig;

on_each_engine!(
    steps_run_once_around_a_round_and_the_last_sees_every_result,
    a_step_that_fails_permanently_fails_its_round,
    a_round_that_is_cancelled_before_its_last_step_has_failed,
    listeners_are_called_for_every_attempt,
    a_listener_gets_the_outcome_that_was_recorded,
    a_users_own_strategy_places_the_shards,
    dataflow_fetches_once_or_until_nothing_is_left,
);

#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Log {
    fn add(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sum {
    /// `before`, `after` or a shard's index: the part that gives up in round 0.
    fails: String,
}

impl Task for Sum {
    const TYPE: &'static str = "sum";
}

impl Sum {
    fn part(&self, log: &Log, cx: &Context, part: &str, line: String) -> Outcome {
        log.add(line);
        if self.fails == part && cx.round() == 0 { Err(Stop::give_up("no")) } else { Ok(()) }
    }
}

async fn square(log: Arc<Log>, cx: Context, task: Sum) -> Outcome {
    let index = cx.shard().index;
    cx.set_result(index * index)?;
    task.part(&log, &cx, &index.to_string(), "shard".into())
}

async fn total(log: Arc<Log>, cx: Context, task: Sum, results: Vec<ShardResult>) -> Outcome {
    let values = results.iter().map(ShardResult::value::<u32>).collect::<Result<Vec<_>, _>>()?;
    let failed = results.iter().filter(|result| result.error.is_some()).count();
    let line = format!("total {}, {failed} failed", values.into_iter().flatten().sum::<u32>());
    task.part(&log, &cx, "after", line)
}

fn map_reduce(worker: WorkerBuilder<Log>) -> WorkerBuilder<Log> {
    let before =
        async |log: Arc<Log>, cx, task: Sum| task.part(&log, &cx, "before", "before".into());
    worker.handle(square).before_round(before).after_round(total)
}

/// Runs `test` with a server and three workers that share a log.
async fn with_workers(
    engine: Engine,
    build: impl Fn(WorkerBuilder<Log>) -> WorkerBuilder<Log>,
    test: impl AsyncFnOnce(&Rig, &Client, &Log),
) {
    let rig = Rig::new(engine).await;
    let (_server, client, log) = (rig.server().await, rig.client().await, Arc::<Log>::default());
    let worker = |_| build(Worker::builder(client.clone(), log.clone()).slots(2)).build().unwrap();
    let workers =
        join_all((0..3).map(worker).map(|worker| worker.run_until(std::future::pending())));
    let testing = async {
        rig.until("SELECT COUNT(*) FROM TaskWorker", &["3"]).await;
        test(&rig, &client, &log).await;
    };
    tokio::select! {
        ended = workers => panic!("{ended:?}"),
        () = testing => {}
    }
}

fn sum(client: &Client, id: &str, fails: &str, shards: u32) -> taskbell::Draft {
    client.schedule(Sum { fails: fails.into() }, Schedule::now()).id(id).shards(shards)
}

async fn steps_run_once_around_a_round_and_the_last_sees_every_result(engine: Engine) {
    with_workers(engine, map_reduce, async |rig, client, log| {
        sum(client, "one", "", 1).save().await.unwrap();
        rig.until_task("one", "3|1").await;
        assert_eq!(log.take(), ["before", "shard", "total 0, 0 failed"]);
        assert_eq!(rig.history("one", "step").await, ["before", "NULL", "after"]);

        sum(client, "many", "3", 12).disabled_shards([11]).save().await.unwrap();
        rig.until_task("many", "4|1").await;
        assert_eq!(
            log.take(),
            [&["before"][..], &["shard"; 11], &["total 376, 1 failed"]].concat()
        );

        client.operator("tester").rerun("many", 0).await.unwrap();
        rig.until_task("many", "3|2").await;
        assert_eq!(log.take(), ["before", "shard", "total 385, 0 failed"]);
    })
    .await;
}

async fn a_step_that_fails_permanently_fails_its_round(engine: Engine) {
    with_workers(engine, map_reduce, async |rig, client, log| {
        sum(client, "a", "before", 3).save().await.unwrap();
        rig.until_task("a", "4|1").await;
        assert_eq!(log.take(), ["before"]);

        sum(client, "b", "after", 3).save().await.unwrap();
        rig.until_task("b", "4|1").await;
        log.take();
        client.operator("tester").rerun("b", 0).await.unwrap();
        rig.until_task("b", "3|2").await;
        assert_eq!(log.take(), ["before", "total 5, 0 failed"]);
    })
    .await;
}

async fn a_round_that_is_cancelled_before_its_last_step_has_failed(engine: Engine) {
    let cancels_itself =
        async |_, cx: Context, _: Sum| Ok(cx.client().operator("tester").cancel("a").await?);
    with_workers(
        engine,
        |worker| worker.handle(cancels_itself).after_round(total),
        async |rig, client, log| {
            sum(client, "a", "", 1).save().await.unwrap();
            rig.until_task("a", "4|1").await;
            assert_eq!(rig.history("a", "step, outcome").await.last().unwrap(), "after|cancelled");
            assert!(log.take().is_empty());
        },
    )
    .await;
}

async fn listeners_are_called_for_every_attempt(engine: Engine) {
    let build = |worker: WorkerBuilder<Log>| {
        let handler = async |_, cx: Context, _: Sum| match cx.attempt() {
            1 => panic!("oh no"),
            _ => Ok(()),
        };
        worker
            .handle(handler)
            .before_run(async |log, cx| log.add(format!("{} starts", cx.attempt())))
            .after_run(async |_, _, _, _| panic!("a listener's panic changes nothing"))
            .after_run(async |log, cx, ended, error| {
                log.add(format!("{} {ended:?} {error:?}", cx.attempt()))
            })
    };
    with_workers(engine, build, async |rig, client, log| {
        sum(client, "a", "", 1).backoff(Duration::ZERO).save().await.unwrap();
        rig.until_task("a", "3|1").await;
        let heard = async || Some(log.0.lock().unwrap().clone()).filter(|lines| lines.len() == 4);
        let mut lines = eventually("the listeners have been called", heard).await;
        lines.sort();
        assert_eq!(
            lines,
            [r#"1 Failed Some("panicked: oh no")"#, "1 starts", "2 Succeeded None", "2 starts"]
        );
    })
    .await;
}

async fn a_listener_gets_the_outcome_that_was_recorded(engine: Engine) {
    let build = |worker: WorkerBuilder<Log>| {
        let handler = async |log: Arc<Log>, _, _: Sum| {
            while log.take().is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Err(Stop::give_up("too late"))
        };
        worker
            .handle(handler)
            .after_run(async |log, _, ended, error| log.add(format!("{ended:?} {error:?}")))
    };
    with_workers(engine, build, async |rig, client, log| {
        sum(client, "a", "", 1).save().await.unwrap();
        rig.until("SELECT state FROM TaskRun", &["leased"]).await;
        // This is what a commit leaves whose reply was lost.
        rig.sql("UPDATE TaskRun SET completedAttempt = attempt").await;
        log.add("marked");
        rig.until_task("a", "3|1").await;
        let heard = eventually("the listener has been called", async || log.take().pop()).await;
        assert_eq!(heard, "Succeeded None");
    })
    .await;
}

async fn a_users_own_strategy_places_the_shards(engine: Engine) {
    struct Last;
    impl ShardStrategy for Last {
        fn assign(&self, task_id: &str, shards: u32, workers: &[WorkerInfo]) -> Vec<usize> {
            vec![workers.len() - usize::from(task_id != "beyond"); shards as usize]
        }
    }
    with_workers(
        engine,
        |worker| worker.handle(square).strategy("Last", Last),
        async |rig, client, _| {
            for (id, name) in [("a", "last"), ("beyond", "last"), ("unknown", "first")] {
                let strategy = Strategy::Custom(name.into());
                sum(client, id, "", 5).strategy(strategy).max_attempts(1).save().await.unwrap();
            }
            rig.until("SELECT status FROM Task ORDER BY id", &["3", "4", "4"]).await;
            let on_last = "worker = (SELECT MAX(id) FROM TaskWorker)";
            assert_eq!(rig.history("a", on_last).await, ["1"; 5]);
            assert!(rig.history("beyond", "error").await.concat().contains("a worker's index"));
            assert!(rig.history("unknown", "error").await.concat().contains("none named `first`"));
        },
    )
    .await;
}

async fn dataflow_fetches_once_or_until_nothing_is_left(engine: Engine) {
    /// The log serves as the list of items to process.
    async fn fetch(items_left: Arc<Log>, _: Context, _: Sum) -> Result<Vec<String>, Stop> {
        Ok(items_left.0.lock().unwrap().iter().take(2).cloned().collect())
    }
    async fn process(items_left: Arc<Log>, cx: Context, items: Vec<String>) -> Outcome {
        assert!(!items.is_empty());
        let insert = "INSERT INTO Effect (task) VALUES ('batch')";
        if let Ok(mut tx) = cx.transaction::<sqlx::MySql>().await {
            sqlx::query(insert).execute(&mut *tx).await?;
        } else if let Ok(mut tx) = cx.transaction::<sqlx::Postgres>().await {
            sqlx::query(insert).persistent(false).execute(&mut *tx).await?;
        } else {
            sqlx::query(insert).execute(&mut *cx.transaction::<sqlx::Sqlite>().await?).await?;
        }
        items_left.0.lock().unwrap().retain(|item| !items.contains(item) || item == "endless");
        if items.contains(&"bad".into()) { Err(Stop::give_up("bad item")) } else { Ok(()) }
    }
    let batches = "SELECT COUNT(*) FROM Effect";
    with_workers(
        engine,
        |worker| worker.handle(dataflow::once(fetch, process)),
        async |rig, client, items_left| {
            ["a", "b", "c"].into_iter().for_each(|item| items_left.add(item));
            sum(client, "a", "", 1).save().await.unwrap();
            rig.until_task("a", "3|1").await;
            assert_eq!(
                (items_left.take(), rig.sql(batches).await),
                (vec!["c".into()], vec!["1".into()])
            );
        },
    )
    .await;
    with_workers(
        engine,
        |worker| worker.handle(dataflow::streaming(fetch, process)),
        async |rig, client, items_left| {
            ["a", "b", "c", "d", "e"].into_iter().for_each(|item| items_left.add(item));
            sum(client, "a", "", 1).save().await.unwrap();
            rig.until_task("a", "3|1").await;
            assert_eq!(rig.sql(batches).await, ["3"]);

            ["a", "b", "bad"].into_iter().for_each(|item| items_left.add(item));
            sum(client, "b", "", 1).save().await.unwrap();
            rig.until_task("b", "4|1").await;
            assert_eq!(rig.sql(batches).await, ["4"]);

            items_left.add("endless");
            sum(client, "c", "", 1).save().await.unwrap();
            rig.until("SELECT COUNT(*) > 10 FROM Effect", &["1"]).await;
            client.operator("tester").cancel("c").await.unwrap();
            rig.until_task("c", "4|1").await;
            assert_eq!(rig.history("c", "outcome").await, ["cancelled"]);
        },
    )
    .await;
}

//! A RabbitMQ cluster of three that loses each of its nodes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use taskbell_backends::broker::{self, Broker, Command, Event, RunMessage, Subscription, WakeUp};
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;
use taskbell_tests::stack::{addresses, node_at, with_addresses};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{NAMESPACE, assert_line, doctor};
use crate::backends::broker::rig::{Log, listening};
use crate::services::{eventually, unique_name};
use crate::support::own_stack::OwnStack;

const SERVICE: &str = "rabbitmq-cluster";
const APP: &str = "shop";

/// A server's and a worker's ends of the broker.
struct Ends {
    server: Arc<dyn Broker>,
    wake_ups: UnboundedReceiver<WakeUp>,
    worker: Arc<dyn Broker>,
    subscription: Subscription,
    routes: Vec<Route>,
}

impl Ends {
    fn new(server_url: &str, worker_url: &str, routes: Vec<Route>) -> Self {
        let [server, worker] = [server_url, worker_url].map(open);
        let subscription = worker.subscribe(APP, routes.clone(), 100);
        Self { wake_ups: server.wake_ups(), server, worker, subscription, routes }
    }

    fn received(&mut self) -> Vec<RunMessage> {
        let mut runs = Vec::new();
        while let Ok(event) = self.subscription.events.try_recv() {
            if let Event::Delivered(run, receipt) = event {
                self.subscription.commands.send(Command::Ack(vec![receipt])).unwrap();
                runs.push(run);
            }
        }
        runs
    }

    /// Waits until a run on every route, and a wake-up, that were sent from now on have arrived.
    async fn until_delivering(&mut self, when: &str) {
        let (id, start) = (unique_name(), Instant::now());
        let (mut arrived, mut is_woken) = (HashSet::new(), false);
        eventually(&format!("messages arrive {when}"), async || {
            self.server.publish(APP, self.routes.iter().map(|it| message(it, &id, 2)).collect());
            self.worker.wake_up(WakeUp { app: id.clone(), due_in: Duration::ZERO });
            tokio::time::sleep(Duration::from_millis(100)).await;
            let runs = self.received().into_iter().filter(|it| it.run.task_id == id);
            arrived.extend(runs.map(|it| it.route));
            is_woken |= std::iter::from_fn(|| self.wake_ups.try_recv().ok()).any(|it| it.app == id);
            (is_woken && arrived.len() == self.routes.len()).then_some(())
        })
        .await;
        println!("messages arrived {:.1?} {when}", start.elapsed());
    }
}

fn open(url: &str) -> Arc<dyn Broker> {
    broker::open(&url.into(), NAMESPACE).unwrap()
}

fn message(route: &Route, id: &str, priority: u8) -> RunMessage {
    let run = RunKey { task_id: id.into(), shard: 0 };
    RunMessage { run, route: route.clone(), priority, queued_at: Timestamp::now() }
}

/// The nodes that hold the queues whose names end like this.
async fn homes(stack: &OwnStack, ending: &str) -> HashSet<String> {
    let queues = stack.run(&["rabbitmqctl", "list_queues", "name", "pid"]).await;
    let start = format!("{ending}\t<taskbell");
    let home = |line: &str| Some(line.split_once(&start)?.1.split('@').next()?.to_owned());
    queues.lines().filter_map(home).collect()
}

#[tokio::test]
async fn delivery_survives_the_loss_and_the_return_of_each_node() {
    let (stack, [url]) = OwnStack::start(&[], [SERVICE]);
    let sorted = addresses(&url);
    let nodes: Vec<_> = sorted.iter().map(|address| node_at(&url, *address)).collect();
    let alone = with_addresses(&url, &sorted[..1]);

    // Queues from before the URL listed the cluster, until every node holds one.
    let mut routes = Vec::new();
    while homes(&stack, ".job").await.len() < nodes.len() {
        for _ in &nodes {
            routes.push(Route::new(&format!("{}.job", routes.len()), None));
            let old = open(&alone);
            old.publish(APP, vec![message(&routes[routes.len() - 1], "old", 2)]);
            old.flush().await;
        }
    }
    let reversed = with_addresses(&url, &[sorted[2], sorted[1], sorted[0]]);
    let mut ends = Ends::new(&url, &reversed, routes);
    let mut unclustered = Ends::new(&url, &alone, vec![Route::new("other", None)]);
    // Only the server of `ends` has published to every node's queues.
    unclustered.server = ends.server.clone();
    ends.until_delivering("at the start").await;
    for (spare, node) in [("#spare1", &nodes[1]), ("#spare2", &nodes[2])] {
        assert_eq!(homes(&stack, spare).await, [node.clone()].into(), "{spare}");
    }

    a_new_worker_finds_the_spare_queues_usable(&url, &ends.routes).await;

    for (verb, undo, index) in
        [("freeze", "thaw", 0), ("freeze", "thaw", 1), ("stop", "start", 2), ("kill", "start", 0)]
    {
        stack.run(&[verb, SERVICE, &nodes[index]]).await;
        ends.until_delivering(&format!("after `{verb}` of address {index}")).await;
        assert!(ends.server.is_up() && ends.worker.is_up());
        if verb == "kill" {
            a_spare_queue_keeps_priorities(&mut ends).await;
            let report = doctor(&[("TASKBELL_BROKER_URL", &url)]).await;
            assert_line(&report, "warning", &[&sorted[0].to_string(), "start that node"]);
            assert_line(&report, "ok", &[&sorted[1].to_string()]);
        }
        stack.run(&[undo, SERVICE, &nodes[index]]).await;
        unclustered.until_delivering("at a worker with one address, once the node is back").await;
        ends.until_delivering("after that").await;
    }
}

async fn a_new_worker_finds_the_spare_queues_usable(url: &str, routes: &[Route]) {
    let (log, _capturing) = Log::capture();
    let mut subscription = open(url).subscribe(APP, routes.to_vec(), 1);
    for _ in addresses(url) {
        listening(&mut subscription).await;
    }
    assert_eq!(log.count("#spare"), 0);
}

async fn a_spare_queue_keeps_priorities(ends: &mut Ends) {
    let route = Route::new("ranked", None);
    ends.server.publish(APP, vec![message(&route, "low", 0), message(&route, "high", 4)]);
    ends.server.flush().await;
    ends.subscription.commands.send(Command::Resume(vec![route.clone()], 1)).unwrap();
    let first = eventually("a ranked run arrives", async || {
        ends.received().into_iter().find(|run| run.route == route)
    });
    assert_eq!(first.await.run.task_id, "high");
}

//! Runs each attempt as a Kubernetes Job.
//!
//! An `attempt` creates its Job suspended, records it in the database, and only then lets it start.
//! So a worker that has lost its lease starts nothing, and one that takes an attempt over never has
//! to create anything. A Job that has ended is deleted by the `sweep`, once its lease has ended too.

mod attempt;
mod cluster;
mod log;
mod manifest;
mod names;
mod namespace;
mod state;
mod sweep;
mod template;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use taskbell::remote::DetachExt;
use taskbell::{Client, Context};
use tokio::task::JoinSet;

use self::attempt::Attempt;
pub use self::cluster::{Cluster, describe};
use self::manifest::Run;
use self::names::{Names, Owner};
use self::namespace::Namespace;
use self::sweep::Sweeper;
pub use self::template::Template;
use super::report::Verdict;
use crate::config::JobConfig;

/// The API group, resource and verbs that a worker uses in each namespace of its Jobs.
pub const RULES: [(&str, &str, &[&str]); 4] = [
    ("batch", "jobs", &["create", "list", "watch", "patch", "delete"]),
    ("", "pods", &["list", "watch"]),
    ("", "pods/log", &["get"]),
    ("", "events", &["list", "watch"]),
];

/// What all of a worker's Kubernetes handlers share.
pub struct Jobs {
    cluster: Cluster,
    client: Client,
    app: String,
    owner: Owner,
    namespaces: Mutex<HashMap<String, Arc<Namespace>>>,
    loops: Mutex<JoinSet<()>>,
}

pub struct JobHandler {
    jobs: Arc<Jobs>,
    template: Template,
    namespace: Arc<Namespace>,
    start_timeout: Duration,
    timeout: Option<Duration>,
}

impl Jobs {
    /// It sends no request, so a worker can start while the API server is down.
    pub async fn new(client: &Client, taskbell_namespace: &str, app: &str) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            cluster: Cluster::from_environment().await?,
            client: client.clone(),
            app: app.to_owned(),
            owner: Owner::new(taskbell_namespace, app),
            namespaces: Mutex::default(),
            loops: Mutex::default(),
        }))
    }

    /// The first call for a namespace starts to watch and sweep it.
    fn namespace(&self, name: &str) -> Arc<Namespace> {
        let start = || {
            let namespace = Arc::new(Namespace::new(&self.cluster, name, &self.app));
            let (watched, selector) = (namespace.clone(), self.owner.selector());
            let mut loops = self.loops.lock().unwrap();
            loops.spawn(async move { watched.keep_watching(&selector).await });
            loops.spawn(Sweeper::new(namespace.clone(), self.client.clone()).run());
            namespace
        };
        self.namespaces.lock().unwrap().entry(name.to_owned()).or_insert_with(start).clone()
    }
}

impl JobHandler {
    /// An error starts with the name of the bad setting.
    pub fn new(jobs: Arc<Jobs>, config: &JobConfig, timeout: Option<Duration>) -> Result<Self> {
        let template = Template::load(config)?;
        let namespace = jobs.namespace(jobs.cluster.namespace_of(&template));
        Ok(Self { jobs, template, namespace, start_timeout: config.start_timeout, timeout })
    }

    pub async fn run(&self, cx: &Context, payload: &str) -> Verdict {
        // A Job that is taken over stays where it is, even if the configuration has changed.
        if let Some((namespace, name)) = cx.detached_as().and_then(|it| it.split_once('/')) {
            let namespace = self.jobs.namespace(namespace);
            return Attempt::new(cx, &namespace, name, self.start_timeout).take_over().await;
        }
        let names = Names::of(&self.jobs.owner, cx);
        let run = Run { payload, trace: cx.trace(), time_left: cx.time_left(self.timeout) };
        match manifest::build(&self.template, &names, run) {
            Ok(job) => {
                let attempt = Attempt::new(cx, &self.namespace, &names.job, self.start_timeout);
                attempt.start(&job, &names.run_selector()).await
            }
            Err(cause) => Verdict::GiveUp(cause),
        }
    }
}

/// A Job like those of the handler's runs, for a dry run.
pub fn sample_job(template: &Template) -> Job {
    let run = Run { payload: "{}", trace: None, time_left: None };
    manifest::build(template, &Names::sample(), run).expect("the payload is short")
}

//! Checks that the handlers that run as Kubernetes Jobs can start them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::batch::v1::Job;
use kube::api::{PostParams, Request};
use kube::{Api, Error, Resource};
use taskbell_core::name::Name;

use super::result::{CheckResult, Status, with_timeout};
use crate::config::{Action, Config};
use crate::exec::kubernetes::{Cluster, RULES, Template, describe, sample_job};

const CHECK: &str = "kubernetes";
const CHECK_CLUSTER: &str = "run doctor with the worker's KUBECONFIG or service account, and \
                             check that the API server can be reached";

pub async fn check(config: &Config, timeout: Duration) -> Vec<CheckResult> {
    let mut results = Vec::new();
    let mut templates = Vec::new();
    for (task_type, handler) in &config.handlers {
        let Action::Job(job) = &handler.action else { continue };
        match Template::load(job) {
            Ok(template) => templates.push((task_type, template)),
            Err(error) => {
                let message = format!("handlers.{task_type}.kubernetes.{error:#}");
                results.push(CheckResult::failed(CHECK, message, "correct the template"));
            }
        }
    }
    if templates.is_empty() {
        return results;
    }
    let cluster = match Cluster::from_environment().await {
        Ok(cluster) => cluster,
        Err(error) => {
            results.push(CheckResult::failed(CHECK, format!("{error:#}"), CHECK_CLUSTER));
            return results;
        }
    };
    let namespaces = BTreeSet::from_iter(templates.iter().map(|(_, it)| cluster.namespace_of(it)));
    let of_namespace = async |namespace| {
        let rules = check_rules(&cluster, namespace, timeout).await;
        // Without the rules, the dry runs would only repeat that error.
        let has_rules = rules.status == Status::Ok;
        let inside =
            templates.iter().filter(|it| has_rules && cluster.namespace_of(&it.1) == namespace);
        let dry_runs = inside.map(|(name, template)| dry_run(&cluster, name, template, timeout));
        [vec![rules], join_all(dry_runs).await].concat()
    };
    [results, join_all(namespaces.into_iter().map(of_namespace)).await.concat()].concat()
}

async fn check_rules(cluster: &Cluster, namespace: &str, timeout: Duration) -> CheckResult {
    let reviews = Api::<SelfSubjectAccessReview>::all(cluster.client.clone());
    let missing = async |(group, path, verb): (&str, &str, &str)| {
        let mut parts = path.split('/').map(str::to_owned);
        let attributes = ResourceAttributes {
            namespace: Some(namespace.into()),
            group: Some(group.into()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(verb.into()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = reviews.create(&PostParams::default(), &review).await;
        let is_allowed =
            answer.map_err(|error| describe(&error))?.status.is_some_and(|it| it.allowed);
        Ok::<_, String>((!is_allowed).then(|| format!("{verb} {path}")))
    };
    let wanted = RULES
        .iter()
        .flat_map(|&(group, path, verbs)| verbs.iter().map(move |verb| (group, path, *verb)));
    let place = format!("namespace {namespace} at {}", cluster.address);
    let answers = with_timeout(timeout, try_join_all(wanted.map(missing))).await;
    match answers.map(|answers| Vec::from_iter(answers.into_iter().flatten())) {
        Ok(missing) if missing.is_empty() => {
            CheckResult::ok(CHECK, format!("may run Jobs in {place}"))
        }
        Ok(missing) => CheckResult::failed(
            CHECK,
            format!("may not {} in {place}", missing.join(", ")),
            "bind the Role in deploy/kubernetes-jobs.yaml to the worker's account, in that namespace",
        ),
        Err(error) => CheckResult::failed(CHECK, format!("{place}: {error}"), CHECK_CLUSTER),
    }
}

async fn dry_run(
    cluster: &Cluster,
    task_type: &Name,
    template: &Template,
    timeout: Duration,
) -> CheckResult {
    let setting = format!("handlers.{task_type}.kubernetes");
    let remedy = "correct the handler's settings or template, or the namespace's policy";
    let trying =
        async { warnings_about(cluster, template).await.map_err(|error| describe(&error)) };
    match with_timeout(timeout, trying).await {
        Ok(warnings) if warnings.is_empty() => {
            CheckResult::ok(CHECK, format!("{setting}: its Job is accepted"))
        }
        Ok(warnings) => {
            CheckResult::warning(CHECK, format!("{setting}: {}", warnings.join("; ")), remedy)
        }
        Err(error) => {
            CheckResult::failed(CHECK, format!("{setting}: its Job is refused: {error}"), remedy)
        }
    }
}

/// A Job whose pod a security standard would refuse is accepted, with only a header to say so.
async fn warnings_about(cluster: &Cluster, template: &Template) -> kube::Result<Vec<String>> {
    let jobs = Request::new(Job::url_path(&(), Some(cluster.namespace_of(template))));
    let job = serde_json::to_vec(&sample_job(template)).map_err(Error::SerdeError)?;
    let request = jobs.create(&PostParams { dry_run: true, ..PostParams::default() }, job);
    let response =
        cluster.client.send(request.map_err(Error::BuildRequest)?.map(Into::into)).await?;
    if !response.status().is_success() {
        let body = response.into_body().collect_bytes().await?;
        return Err(Error::Api(serde_json::from_slice(&body).map_err(Error::SerdeError)?));
    }
    // Each has the form `299 - "text"`.
    let text = |header: &str| serde_json::from_str(header.splitn(3, ' ').nth(2)?).ok();
    Ok(response
        .headers()
        .get_all("warning")
        .iter()
        .filter_map(|it| text(it.to_str().ok()?))
        .collect())
}

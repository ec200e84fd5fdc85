//! `taskbell doctor` and `taskbell check`.

use reqwest::Method;
use serde_json::{Value, json};

use super::cluster::text;
use super::site::{HANDLER, Site, manifest};
use crate::process::{Output, taskbell_with};
use crate::services::eventually;

async fn run(site: &Site, arguments: &[&str], handlers: &str) -> Output {
    let config = site.rig.file("only-handlers.toml", handlers);
    taskbell_with(
        &[arguments, &["--config", &config]].concat(),
        &[("KUBECONFIG", &site.kubeconfig)],
    )
    .await
}

/// The doctor's results for Kubernetes, as lines of `status: message`.
async fn doctor(site: &Site, handlers: &str) -> String {
    let output = run(site, &["doctor", "--json", "--timeout", "30s"], handlers).await;
    let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let own = report["checks"].as_array().unwrap().iter().filter(|it| it["check"] == "kubernetes");
    own.map(|it| format!("{}: {}\n", text(&it["status"]), text(&it["message"]))).collect()
}

#[tokio::test]
async fn the_doctor_names_a_pod_policy_and_each_missing_rule() {
    let site = Site::new().await;
    let healthy = doctor(&site, HANDLER).await;
    assert!(healthy.ends_with("ok: handlers.job.kubernetes: its Job is accepted\n"), "{healthy}");
    assert!(site.list("jobs").await.is_empty());

    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    site.send(Method::PATCH, "", json!({"metadata": {"labels": labels}})).await;
    let warning = "warning: handlers.job.kubernetes: would violate PodSecurity \"restricted";
    eventually(warning, async || doctor(&site, HANDLER).await.contains(warning).then_some(()))
        .await;

    let rules = manifest()[1]["rules"].take();
    for (index, rule) in rules.as_array().unwrap().iter().enumerate() {
        for (position, verb) in rule["verbs"].as_array().unwrap().iter().enumerate() {
            let mut fewer = rules.clone();
            fewer[index]["verbs"][position] = "unused".into();
            site.send(Method::PATCH, "roles/taskbell-jobs", json!({"rules": fewer})).await;
            let expected =
                format!("failed: may not {} {} in", text(verb), text(&rule["resources"][0]));
            let is_named =
                async || doctor(&site, HANDLER).await.starts_with(&expected).then_some(());
            eventually(&expected, is_named).await;
        }
    }
}

#[tokio::test]
async fn a_wrong_template_or_kubeconfig_is_named_without_secrets() {
    let site = Site::new().await;
    let handlers = format!("{HANDLER}template = 'job.yaml'\ncpu = 0.5\nenv = ['KEY=hunter2']");
    let template = |container: &str| {
        let pod = format!("{{template: {{spec: {{containers: [{container}]}}}}}}");
        site.rig.file("job.yaml", format!("apiVersion: batch/v1\nkind: Job\nspec: {pod}"))
    };

    let path = template("{name: a, volumeMounts: [{name: absent, mountPath: /a}]}");
    let refused = doctor(&site, &handlers).await;
    assert!(refused.contains("failed: handlers.job.kubernetes: its Job is refused"), "{refused}");
    assert!(refused.contains("volumeMounts[0].name: Not found"), "{refused}");
    let line = format!(
        "type job: a Kubernetes Job of shop/job:1, template {path}, cpu 500m, start_timeout 10m\n"
    );
    let checked = run(&site, &["check"], &handlers).await.stdout;
    assert!(checked.contains(&line) && !checked.contains("hunter2"), "{checked}");

    template("{name: a, resource: {}}");
    let unknown = format!(
        "handlers.job.kubernetes.template: {path}: spec.template.spec.containers[0].resource: unknown field"
    );
    assert!(run(&site, &["check"], &handlers).await.stderr.contains(&unknown));
    assert!(doctor(&site, &handlers).await.contains(&unknown));

    site.rig.file("kubeconfig", "users:\n- user: {token: hunter2\n  name: [");
    let expected = "failed: KUBECONFIG: the file is not a valid kubeconfig\n";
    assert_eq!(doctor(&site, HANDLER).await, expected);
}

use std::time::Duration;

use serde_json::json;

use super::super::manifest::{self, Run};
use super::super::names::Names;
use super::*;

const HEAD: &str = "apiVersion: batch/v1\nkind: Job\n";

fn load(text: &str, edit: impl FnOnce(&mut JobConfig)) -> Result<Template, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut config = JobConfig {
        template: Some(file.path().into()),
        image: None,
        command: None,
        env: Vec::new(),
        millicores: None,
        memory: None,
        namespace: None,
        start_timeout: Duration::MAX,
    };
    edit(&mut config);
    Template::load(&config).map_err(|error| format!("{error:#}"))
}

fn with_pod(pod: &str) -> String {
    format!("{HEAD}spec: {{template: {{spec: {pod}}}}}")
}

fn built(template: &Template, payload: &str) -> Result<Value, String> {
    let run = Run { payload, trace: None, time_left: Some(Duration::from_secs(60)) };
    manifest::build(template, &Names::sample(), run).map(|job| json!(job))
}

#[test]
fn settings_override_a_template_as_people_save_it() {
    let text = "\u{feff}---\napiVersion: batch/v1\nkind: Job\nmetadata: {namespace: old, creationTimestamp: null}
spec:
  template:
    spec:
      volumes:
        - name: keys
          secret: { secretName: 'a mode: 0644', defaultMode: 0440 }
      containers:
        - name: main
          image: old
          args: [--old]
          resources:
            requests: &small { cpu: 0.5, memory: 1Gi }
            limits: { <<: *small, cpu: 2 }
---\n";
    let template = load(&text.replace('\n', "\r\n"), |config| {
        config.image = Some("new".into());
        config.command = Some(vec!["echo".into(), "$(A)".into()]);
        config.memory = Some(Size(2 << 30));
    })
    .unwrap();
    assert_eq!(template.namespace(), Some("old"));
    let job = built(&template, "{}").unwrap();
    let pod = &job["spec"]["template"]["spec"];
    assert_eq!(pod["volumes"][0]["secret"]["defaultMode"], 0o440);
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "a mode: 0644");
    let expected = json!([{
        "name": "main", "image": "new", "command": ["echo", "$$(A)"], "args": ["{}"],
        "resources": {
            "requests": {"cpu": "0.5", "memory": "2097152Ki"},
            "limits": {"cpu": "2", "memory": "2097152Ki"},
        },
    }]);
    assert_eq!(pod["containers"], expected);
}

#[test]
fn no_template_makes_kubernetes_repeat_the_work_or_delete_its_result() {
    let text = "metadata: {name: mine, generateName: mine-, labels: {team: a}}
spec:
  backoffLimit: 6
  backoffLimitPerIndex: 2
  completionMode: Indexed
  completions: 5
  parallelism: 5
  ttlSecondsAfterFinished: 0
  activeDeadlineSeconds: 900
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: 'True'}]}]}
  template: {spec: {restartPolicy: OnFailure, containers: [{image: x, restartPolicy: Always}]}}";
    let mut job = built(&load(&format!("{HEAD}{text}"), |_| ()).unwrap(), "{}").unwrap();
    assert_eq!(job["metadata"]["name"], Names::sample().job);
    assert_eq!(job["metadata"]["labels"]["team"], "a");
    let pod = job["spec"].as_object_mut().unwrap().remove("template").unwrap();
    let expected = json!({
        "backoffLimit": 0, "completions": 1, "parallelism": 1, "podReplacementPolicy": "Failed",
        "suspend": true, "activeDeadlineSeconds": 65,
    });
    assert_eq!(job["spec"], expected);
    assert_eq!(pod["spec"]["restartPolicy"], "Never");
    assert_eq!(pod["spec"]["containers"][0].get("restartPolicy"), None);
}

#[test]
fn a_payload_must_fit_one_argument() {
    let template = load(&with_pod("{containers: [{image: x}]}"), |_| ()).unwrap();
    built(&template, &"$".repeat((128 << 10) - 1)).unwrap();
    assert!(built(&template, &"x".repeat(128 << 10)).unwrap_err().contains("too long"));
}

#[test]
fn a_wrong_template_names_its_field_and_no_secret() {
    for (text, expected) in [
        ("kind: CronJob".into(), "expected `apiVersion: batch/v1` and `kind: Job`"),
        (format!("{HEAD}---\n{HEAD}"), "expected one document, and found 2"),
        (format!("{HEAD}spec: [hunter2"), "this is not valid YAML"),
        (with_pod("{containers: [{imag: x}]}"), "spec.template.spec.containers[0].imag: unknown"),
        (with_pod("{containers: [{env: hunter2}]}"), "containers[0].env: expected a sequence"),
        (with_pod("{containers: [{image: x}, {image: y}]}"), "containers: expected one"),
        (with_pod("{containers: [{image: x, command: [/bin/sh, -ec]}]}"), "command: ends in -c"),
        (with_pod("{containers: [{name: a}]}"), "image: is missing"),
        (
            with_pod("{containers: [{name: a, resources: {limits: {memory: 1GB}}}]}"),
            "container a: resources.limits.memory: \"1GB\" is not a quantity",
        ),
    ] {
        let error = load(&text, |_| ()).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

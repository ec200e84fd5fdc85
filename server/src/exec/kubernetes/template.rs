//! What all Jobs of a handler share: its template file, with its other settings applied.

#[cfg(test)]
mod tests;
mod yaml;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use crate::config::{JobConfig, Size};
use crate::exec::payload;

const DEFAULT_CONTAINER: &str = "task";
const SUFFIXES: [&str; 15] =
    ["n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A Job with one container, which has an image.
#[derive(Debug)]
pub struct Template(Job);

impl Template {
    /// An error starts with the name of the bad setting.
    pub fn load(config: &JobConfig) -> Result<Self> {
        let mut job = match &config.template {
            Some(path) => read(path).with_context(|| format!("template: {}", path.display()))?,
            None => Job::default(),
        };
        job.metadata.namespace = config.namespace.clone().or(job.metadata.namespace);
        let pod = pod_of(&mut job);
        // Neither is needed for the work, and both tell it about the cluster.
        if pod.service_account_name.is_none() && pod.service_account.is_none() {
            pod.automount_service_account_token.get_or_insert(false);
        }
        pod.enable_service_links.get_or_insert(false);
        let container = container_of(&mut job);
        apply(config, container);
        let has_image = container.image.as_ref().is_some_and(|image| !image.trim().is_empty());
        ensure!(has_image, "image: is missing, and the template's container has none");
        let words = container.command.iter().chain(&container.args).flatten();
        payload::check_is_no_script(words).map_err(|cause| anyhow!("command: {cause}"))?;
        Ok(Self(job))
    }

    pub fn job(&self) -> Job {
        self.0.clone()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0.metadata.namespace.as_deref()
    }

    pub fn image(&self) -> String {
        container_of(&mut self.job()).image.take().unwrap_or_default()
    }
}

pub fn pod_of(job: &mut Job) -> &mut PodSpec {
    job.spec.get_or_insert_default().template.spec.get_or_insert_default()
}

pub fn container_of(job: &mut Job) -> &mut Container {
    let containers = &mut pod_of(job).containers;
    containers.resize_with(1, Container::default);
    &mut containers[0]
}

/// Kubernetes replaces `$(NAME)` in a command, its arguments and its variables, and `$$` by `$`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn set_variable(container: &mut Container, name: &str, value: &str) {
    let variable = EnvVar { name: name.into(), value: Some(literal(value)), value_from: None };
    let env = container.env.get_or_insert_default();
    match env.iter_mut().rfind(|given| given.name == name) {
        Some(given) => *given = variable,
        None => env.push(variable),
    }
}

fn apply(config: &JobConfig, container: &mut Container) {
    if container.name.is_empty() {
        container.name = DEFAULT_CONTAINER.into();
    }
    container.image = config.image.clone().or(container.image.take());
    if let Some(command) = &config.command {
        container.command = Some(command.iter().map(|word| literal(word)).collect());
        container.args = None;
    }
    for variable in &config.env {
        set_variable(container, &variable.name, &variable.value);
    }
    let cpu = config.millicores.map(|count| ("cpu", format!("{count}m")));
    let memory = config.memory.map(|Size(bytes)| ("memory", format!("{}Ki", bytes.div_ceil(1024))));
    for (name, amount) in cpu.into_iter().chain(memory) {
        let resources = container.resources.get_or_insert_default();
        for amounts in [&mut resources.requests, &mut resources.limits] {
            amounts.get_or_insert_default().insert(name.into(), Quantity(amount.clone()));
        }
    }
}

fn read(path: &Path) -> Result<Job> {
    let given = yaml::parse(&std::fs::read_to_string(path).context("cannot read it")?)?;
    let is_job = given["apiVersion"] == "batch/v1" && given["kind"] == "Job";
    ensure!(is_job, "expected `apiVersion: batch/v1` and `kind: Job`");
    let mut job: Job = serde_path_to_error::deserialize(&given).map_err(|error| {
        // The error quotes the value, which may be a secret.
        let message = error.inner().to_string();
        let expected = message.rsplit_once(", expected ").map_or("another value", |(_, it)| it);
        anyhow!("{}: expected {expected}", error.path())
    })?;
    if let Some(path) = unknown_field(&given, &serde_json::to_value(&job)?) {
        bail!("{}: unknown field", path.trim_start_matches('.'));
    }
    let pod = pod_of(&mut job);
    ensure!(
        pod.containers.len() <= 1,
        "spec.template.spec.containers: expected one; list sidecars under initContainers, with \
         `restartPolicy: Always`"
    );
    pod.containers
        .iter()
        .chain(pod.init_containers.iter().flatten())
        .try_for_each(check_amounts)?;
    Ok(job)
}

/// The path of the first field that parsing has dropped.
fn unknown_field(given: &Value, parsed: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, given)| {
            let rest = match parsed.get(name) {
                Some(parsed) => unknown_field(given, parsed)?,
                None if given.is_null() => return None,
                None => String::new(),
            };
            Some(format!(".{name}{rest}"))
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, given)| {
            Some(format!("[{index}]{}", unknown_field(given, &parsed[index])?))
        }),
        _ => None,
    }
}

fn check_amounts(container: &Container) -> Result<()> {
    let Some(resources) = &container.resources else { return Ok(()) };
    for (field, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, Quantity(amount)) in amounts.iter().flatten() {
            let number = SUFFIXES.iter().find_map(|suffix| amount.strip_suffix(suffix));
            let number = number.unwrap_or(amount).parse::<f64>();
            ensure!(
                number.is_ok_and(|number| number.is_finite() && number >= 0.0),
                "container {}: resources.{field}.{name}: {amount:?} is not a quantity, such as \
                 500m or 512Mi",
                container.name
            );
        }
    }
    Ok(())
}

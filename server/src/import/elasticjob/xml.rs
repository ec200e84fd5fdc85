//! Reads the jobs in Spring's XML, in the namespaces of ElasticJob 1, 2 and 3.

use std::collections::HashMap;

use taskbell_core::task::Invalid;

use super::settings::{self, Settings};
use crate::import::spring::beans::{Bean, class_of, lineage, with_parents};
use crate::import::spring::xml::Element;
use crate::import::spring::{Document, Properties};
use crate::import::{ImportOptions, Plan};

/// Parts of the namespaces' URIs. Previews of 3.0 had several of their own.
const NAMESPACES: [&str; 3] = [
    "dangdang.com/schema/ddframe/",
    "shardingsphere.apache.org/schema/elasticjob",
    "elasticjob.shardingsphere.apache.org/",
];
const JOBS: [&str; 5] = ["simple", "dataflow", "script", "bean", "job"];
const REGISTRIES: [&str; 4] = ["zookeeper", "etcd", "nacos", "memory"];
/// The classes that start a job which is declared with plain beans.
const STARTERS: [&str; 4] =
    [".SpringJobScheduler", ".JobScheduler", ".ScheduleJobBootstrap", ".OneOffJobBootstrap"];

fn is_elasticjobs(element: &Element, names: &[&str]) -> bool {
    names.contains(&element.name.as_str()) && is_in_namespace(element)
}

fn is_in_namespace(element: &Element) -> bool {
    NAMESPACES.iter().any(|part| element.namespace.contains(part))
}

/// The namespaces of the registries.
pub fn registry_namespaces(beans: &[Bean], properties: &Properties) -> Vec<String> {
    let registries = beans.iter().filter(|bean| is_elasticjobs(&bean.element, &REGISTRIES));
    let names = registries.filter_map(|bean| bean.element.attribute("namespace"));
    names.map(|name| resolved(name, properties)).collect()
}

fn resolved(text: &str, properties: &Properties) -> String {
    properties.resolve(text).map_or(text.into(), |resolved| resolved.text)
}

pub fn add_jobs(beans: &[Bean], properties: &Properties, setup: &ImportOptions, plan: &mut Plan) {
    let last_files: HashMap<_, _> =
        beans.iter().filter_map(|bean| Some((bean.element.attribute("id")?, &bean.file))).collect();
    for Bean { file, element } in beans {
        let place = element.attribute("id").unwrap_or(file);
        let later_file = last_files.get(place).filter(|last| **last != file);
        if let Some(later) = later_file.filter(|_| is_elasticjobs(element, &JOBS)) {
            plan.note(file, place, format!("is replaced by the bean of that id in {later}"));
        } else if is_elasticjobs(element, &JOBS) {
            add_job(element, place, beans, properties, setup, plan);
        } else if is_elasticjobs(element, &REGISTRIES) {
            plan.note(file, &element.name, settings::REGISTRY);
        } else if is_in_namespace(element) {
            let reason = match element.name.as_str() {
                "rdb-tracing" | "rdb-event-trace" => settings::TRACING,
                "snapshot" | "embed" => settings::DUMP,
                "job-scanner" => "jobs that annotations declare are not read",
                _ => "has no counterpart",
            };
            plan.note(file, &element.name, reason);
        } else if let Some(class) = class_of(&with_parents(beans, element))
            && STARTERS.iter().any(|ending| class.ends_with(ending))
        {
            plan.skip(place, "bean", "it is made of plain beans, not of ElasticJob's elements");
        }
    }
}

fn add_job(
    element: &Element,
    place: &str,
    beans: &[Bean],
    properties: &Properties,
    setup: &ImportOptions,
    plan: &mut Plan,
) {
    let own = Properties::of_one(&Document { file: String::new(), entries: entries(element) });
    let mut job = Settings::of_xml(&own, properties, place);
    let name = job.required("id").and_then(|name| {
        job.move_to(&name);
        note_class(element, beans, properties, &mut job).map(|()| name)
    });
    match name {
        Ok(name) => super::add_job(&name, job, true, setup, plan),
        Err(error) => plan.add_error(place, error),
    }
}

/// The element's settings, under the keys that the Spring Boot starter has for them.
fn entries(element: &Element) -> Vec<(String, String)> {
    // The schemas turn `misfire` on, unlike the starter.
    let mut entries = vec![("misfire".to_owned(), "true".to_owned())];
    if element.name == "script" {
        entries.push(("elastic-job-type".into(), "SCRIPT".into()));
    }
    for (name, value) in element.attributes.iter().filter(|(_, value)| !value.trim().is_empty()) {
        let key = match name.as_str() {
            "registry-center-ref" | "regCenter" | "class" | "job-ref" => continue,
            "job-type" => "elastic-job-type",
            "script-command-line" | "scriptCommandLine" => "props.script.command.line",
            other => other,
        };
        entries.push((key.into(), value.clone()));
    }
    entries.extend(element.props().into_iter().map(|(key, value)| (format!("props.{key}"), value)));
    let others = element.children.iter().filter(|child| child.name != "props");
    entries.extend(others.map(|child| (child.name.clone(), "present".into())));
    entries
}

fn note_class(
    element: &Element,
    beans: &[Bean],
    properties: &Properties,
    job: &mut Settings,
) -> Result<(), Invalid> {
    if element.name == "script" || element.attribute("job-type").is_some() {
        return Ok(());
    }
    let (setting, code) = match (element.attribute("job-ref"), element.attribute("class")) {
        (Some(name), _) => {
            // A bean that is not in the files may come from a component scan.
            let name = resolved(name, properties);
            let class = class_of(&lineage(beans, &name));
            ("job-ref", class.map_or(format!("the bean {name}"), str::to_owned))
        }
        (None, Some(class)) => ("class", class.to_owned()),
        (None, None) => return Err(Invalid::new("class", "is missing, as is job-ref")),
    };
    let code = resolved(&code, properties);
    job.note(setting, &format!("{code} needs a worker with a handler for the task's type"));
    Ok(())
}

//! `[handlers.<type>.kubernetes]`: a handler whose runs are Kubernetes Jobs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::{Variable, command, path_in, variables};
use crate::config::section::Section;
use crate::config::{Size, values};

/// Long enough for a cluster to add a node and pull a large image.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_NAMESPACE_CHARS: usize = 63;
const MAX_CORES: f64 = 10_000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct JobConfig {
    /// A file with a Job, which the other settings override. Only those who use it read it, because
    /// a server may load the same configuration on another machine.
    pub template: Option<PathBuf>,
    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    pub env: Vec<Variable>,
    pub millicores: Option<u32>,
    pub memory: Option<Size>,
    pub namespace: Option<String>,
    pub start_timeout: Duration,
}

impl JobConfig {
    pub(super) fn read(mut section: Section) -> Result<Self> {
        let folder = section.folder().to_owned();
        let command = section.take("command").map(|it| command(&it, &section)).transpose()?;
        let env = section.take("env").map(|setting| variables(&setting)).transpose()?;
        let config = Self {
            image: section.parse("image", image)?,
            command: command.map(|it| [vec![it.program], it.arguments].concat()),
            env: env.unwrap_or_default(),
            millicores: section.parse("cpu", millicores)?,
            memory: section.parse("memory", Size::parse)?,
            namespace: section.parse("namespace", namespace)?,
            template: section.parse("template", |text| path_in(text, &folder))?,
            start_timeout: section
                .parse("start_timeout", values::at_least(Duration::from_secs(1)))?
                .unwrap_or(DEFAULT_START_TIMEOUT),
        };
        section.finish()?;
        if config.image.is_none() && config.template.is_none() {
            return Err(section.error("needs an image or a template"));
        }
        Ok(config)
    }
}

/// The error leaves out the text, in case it holds a registry's password.
fn image(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    let (name, digest) = text.split_once('@').unwrap_or((text, "sha"));
    let repository = name.rsplit('/').next().and_then(|last| last.split(':').next());
    if text.contains("://") || !text.chars().all(is_allowed) || !digest.starts_with("sha") {
        Err(r#"expected a name such as "registry.example.com/shop/report:1.4""#.into())
    } else if repository.is_none_or(|it| it.is_empty() || it.contains(char::is_uppercase)) {
        Err("an image needs a name in lower case before its tag".into())
    } else {
        Ok(text.to_owned())
    }
}

fn millicores(text: &str) -> Result<u32, String> {
    let cores = match text.strip_suffix('m') {
        Some(thousandths) => {
            thousandths.trim().parse::<u32>().ok().map(|it| f64::from(it) / 1000.0)
        }
        None => text.parse::<f64>().ok(),
    };
    let cores = cores.filter(|cores| (0.001..=MAX_CORES).contains(cores));
    cores
        .map(|cores| (cores * 1000.0).round() as u32)
        .ok_or_else(|| format!(r#"{text:?} is not a number of cores, such as 2, 0.5 or "500m""#))
}

fn namespace(text: &str) -> Result<String, String> {
    let name = text.to_lowercase();
    let is_valid = name.len() <= MAX_NAMESPACE_CHARS
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && name.trim_matches('-') == name;
    is_valid.then_some(name).ok_or_else(|| {
        format!(
            "{text:?} is not a Kubernetes namespace, which has letters, digits and inner dashes"
        )
    })
}

#[cfg(test)]
mod tests {
    use taskbell_core::name::Name;

    use super::*;
    use crate::config::tests::Folder;
    use crate::config::{Action, Config, HandlerConfig};

    fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        Folder::new().load(text, variables).map_err(|error| format!("{error:#}"))
    }

    fn only_job<'a>(config: &'a Config, name: &str) -> (&'a HandlerConfig, &'a JobConfig) {
        assert_eq!(Vec::from_iter(config.handlers.keys()), [&Name::fold(name)]);
        let handler = &config.handlers[&Name::fold(name)];
        let Action::Job(job) = &handler.action else { panic!("{handler:?}") };
        (handler, job)
    }

    #[test]
    fn the_table_belongs_to_the_type_before_it() {
        let text = "[handlers.Order.Sync]\ntimeout = '1h'\n[handlers.Order.Sync.Kubernetes]
            image = ' shop/sync:V1 '\ncommand = ['sync', '-v']\ncpu = 0.5\nmemory = '1Gi'
            namespace = 'Batch'";
        let config = load(text, &[]).unwrap();
        let (handler, job) = only_job(&config, "order.sync");
        assert_eq!(handler.timeout, Some(Duration::from_secs(3600)));
        assert_eq!(job.image.as_deref(), Some("shop/sync:V1"));
        assert_eq!(job.command, Some(vec!["sync".into(), "-v".into()]));
        assert_eq!((job.millicores, job.memory), (Some(500), Some(Size(1 << 30))));
        assert_eq!(job.namespace.as_deref(), Some("batch"));
    }

    #[test]
    fn variables_complete_the_file() {
        let variables = [
            ("TASKBELL_HANDLERS__ORDER_SYNC__KUBERNETES__IMAGE", "sync:2"),
            ("TASKBELL_HANDLERS__ORDER_SYNC__MAX_ATTEMPTS", "4"),
        ];
        let config = load("[handlers.order.sync.kubernetes]\ncommand = 'x'", &variables).unwrap();
        let (handler, job) = only_job(&config, "order.sync");
        assert_eq!((handler.max_attempts, job.image.as_deref()), (Some(4), Some("sync:2")));

        let variables = [("TASKBELL_HANDLERS__A__KUBERNETES__MEMORY", "2G")];
        let config = load("[handlers.a.kubernetes]\nimage = 'x'", &variables).unwrap();
        assert_eq!(only_job(&config, "a").1.memory, Some(Size(2 << 30)));
    }

    #[test]
    fn a_type_whose_name_ends_in_kubernetes_is_still_a_type() {
        let text = "[handlers.backup]\nurl = 'http://h'
            [handlers.backup.kubernetes]\ncommand = ['velero']\nmemory = '1G'
            [handlers.check.kubernetes.kubernetes]\nimage = 'x'";
        let config = load(text, &[]).unwrap();
        let action = |name| &config.handlers[&Name::fold(name)].action;
        assert!(matches!(action("backup"), Action::Http(_)));
        assert!(matches!(action("backup.kubernetes"), Action::Command(_)));
        assert!(matches!(action("check.kubernetes"), Action::Job(_)));
    }

    #[test]
    fn a_wrong_setting_names_itself() {
        for (lines, expected) in [
            ("cpu = 1", "kubernetes: needs an image or a template"),
            ("image = 'x'\ncpu = '2 cores'", "kubernetes.cpu: \"2 cores\" is not a number"),
            ("image = 'x'\ncpu = 0", "kubernetes.cpu: "),
            ("image = 'x'\ncpu = '0.5m'", "kubernetes.cpu: "),
            ("image = 'x'\nmemory = 512", "kubernetes.memory: \"512\" is not a size"),
            ("image = 'x'\nnamespace = 'a_b'", "kubernetes.namespace: "),
            ("image = 'https://r/x'", "kubernetes.image: expected a name"),
            ("image = 'me:hunter2@r/x'", "kubernetes.image: expected a name"),
            ("image = 'r/Report'", "kubernetes.image: an image needs a name in lower case"),
            ("image = 'x'\ngpu = 1", "kubernetes.gpu: unknown setting"),
            ("image = 'x'\n[handlers.a]\nurl = 'http://h'", "a: has a kubernetes table"),
            ("image = 'x'\n[handlers.a]\nmemory = '1G'", "a: has a kubernetes table"),
        ] {
            let error = load(&format!("[handlers.a.kubernetes]\n{lines}"), &[]).unwrap_err();
            assert!(error.starts_with("handlers.a") && error.contains(expected), "{error}");
            assert!(!error.contains("hunter2"));
        }
    }
}

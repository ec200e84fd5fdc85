//! Merges the file and the environment variables into one table that records each value's origin.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use config::{FileFormat, Format, Value, ValueKind};
use taskbell_core::name::Name;

use super::characters::without_source_line;
use super::section::{FILE_SUFFIX, Section, Table, VARIABLE_PREFIX};

const JOB_SUFFIX: &str = ".kubernetes";
const JOB_SETTINGS: [&str; 5] = ["image", "template", "cpu", "namespace", "start_timeout"];

pub fn variables() -> Result<BTreeMap<String, String>> {
    let named =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    named
        .filter(|(name, _)| name.starts_with(VARIABLE_PREFIX))
        .map(|(name, value)| match value.into_string() {
            Ok(value) => Ok((name, value)),
            Err(_) => Err(anyhow!("{name} is not UTF-8 text")),
        })
        .collect()
}

pub fn read(path: Option<&Path>, variables: BTreeMap<String, String>) -> Result<Section> {
    let mut settings = path.map(from_file).transpose()?.unwrap_or_default();
    let mut overrides = from_variables(variables)?;
    join_type_names(&mut settings)?;
    join_type_names(&mut overrides)?;
    nest_job_tables([&mut settings, &mut overrides])?;
    merge(&mut settings, overrides);
    Ok(Section::top(settings, folder_of(path)?))
}

fn folder_of(path: Option<&Path>) -> Result<PathBuf> {
    let Some(path) = path else { return Ok(".".into()) };
    let mut folder = std::path::absolute(path).context("cannot find the current folder")?;
    folder.pop();
    Ok(folder)
}

fn from_file(path: &Path) -> Result<Table> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read the configuration file {}", path.display()))?;
    let table = FileFormat::Toml.parse(None, &text).map_err(|error| {
        anyhow!("{}: {}", path.display(), without_source_line(&error.to_string()))
    })?;
    normalize_keys(table, "")
}

fn normalize_keys(table: Table, path: &str) -> Result<Table> {
    let mut normalized = Table::new();
    for (key, mut value) in table {
        // These names are the provider's, where `Ops` and `ops` can be two groups.
        let key = if path == "sso.groups." { key } else { Name::fold(&key).to_string() };
        if let ValueKind::Table(inner) = &mut value.kind {
            *inner = normalize_keys(std::mem::take(inner), &format!("{path}{key}."))?;
        }
        if normalized.insert(key.clone(), value).is_some() {
            bail!("{path}{key} is given twice; letter case does not tell names apart");
        }
    }
    Ok(normalized)
}

fn from_variables(variables: BTreeMap<String, String>) -> Result<Table> {
    let mut top = Table::new();
    for (variable, text) in variables {
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
        // Compose files and Helm charts leave a variable blank to mean that it is not set.
        if text.trim().is_empty() {
            continue;
        }
        let name = name.to_lowercase();
        let mut keys: Vec<_> = name.split("__").collect();
        let last = keys.pop().unwrap_or_default();
        let mut table = &mut top;
        for key in keys {
            let empty = || Value::new(Some(&variable), Table::new());
            match &mut table.entry(key.into()).or_insert_with(empty).kind {
                ValueKind::Table(inner) => table = inner,
                _ => bail!("{variable} is inside a setting that another variable gives whole"),
            }
        }
        table.insert(last.into(), Value::new(Some(&variable), text));
    }
    Ok(top)
}

/// TOML parses `[handlers.order.expire]` as nested tables. This joins the keys into one type name.
fn join_type_names(top: &mut Table) -> Result<()> {
    let Some(handlers) = handlers_of(top) else { return Ok(()) };
    let mut pending: Vec<_> = std::mem::take(handlers).into_iter().collect();
    while let Some((name, mut handler)) = pending.pop() {
        if let ValueKind::Table(settings) = &mut handler.kind {
            let is_type = |key: &String, value: &mut Value| {
                key != "headers" && matches!(value.kind, ValueKind::Table(_))
            };
            let before = pending.len();
            pending.extend(
                settings.extract_if(is_type).map(|(key, it)| (format!("{name}.{key}"), it)),
            );
            if settings.is_empty() && pending.len() > before {
                continue;
            }
        }
        if handlers.insert(name.clone(), handler).is_some() {
            bail!("handlers: the type {name:?} is given twice");
        }
    }
    Ok(())
}

fn handlers_of(top: &mut Table) -> Option<&mut Table> {
    table_of(top.get_mut("handlers")?)
}

fn table_of(value: &mut Value) -> Option<&mut Table> {
    match &mut value.kind {
        ValueKind::Table(table) => Some(table),
        _ => None,
    }
}

/// Moves `a.kubernetes` back into the type `a`, if it has a setting that only a Job has, in either
/// source. Otherwise it is a type whose name ends in that word.
fn nest_job_tables(sources: [&mut Table; 2]) -> Result<()> {
    let mut sources = Vec::from_iter(sources.into_iter().filter_map(handlers_of));
    let mut jobs = BTreeSet::new();
    for (name, handler) in sources.iter_mut().flat_map(|handlers| handlers.iter_mut()) {
        let is_job = table_of(handler)
            .is_some_and(|it| JOB_SETTINGS.iter().any(|key| it.contains_key(*key)));
        jobs.extend(name.strip_suffix(JOB_SUFFIX).filter(|_| is_job).map(as_in_variable));
    }
    let is_job = |name: &String, _: &mut Value| {
        name.strip_suffix(JOB_SUFFIX).is_some_and(|name| jobs.contains(&as_in_variable(name)))
    };
    for handlers in sources {
        for (name, job) in Vec::from_iter(handlers.extract_if(is_job)) {
            let (name, key) = name.rsplit_once('.').unwrap_or_default();
            let handler = handlers.entry(name.into()).or_insert_with(|| Table::new().into());
            if table_of(handler).is_none_or(|handler| handler.insert(key.into(), job).is_some()) {
                bail!("handlers: the type {name:?} is given twice");
            }
        }
    }
    Ok(())
}

fn as_in_variable(name: &str) -> String {
    name.to_lowercase().replace(['-', '.'], "_")
}

fn merge(table: &mut Table, overrides: Table) {
    // A secret from a variable replaces the file's, whether either one is inline or a `_file`.
    for key in overrides.keys() {
        match key.strip_suffix(FILE_SUFFIX) {
            Some(inline) => table.remove(inline),
            None => table.remove(&format!("{key}{FILE_SUFFIX}")),
        };
    }
    for (key, value) in overrides {
        let key = spelling_in_file(key, table);
        match (table.get_mut(&key).map(|old| &mut old.kind), value.kind.clone()) {
            (Some(ValueKind::Table(old)), ValueKind::Table(new)) => merge(old, new),
            _ => {
                table.insert(key, value);
            }
        }
    }
}

/// Shells allow no `-` or `.` in a variable's name, so `MY_SHOP` also matches `my-shop`.
fn spelling_in_file(key: String, table: &Table) -> String {
    if table.contains_key(&key) {
        return key;
    }
    let alike = table.keys().filter(|known| as_in_variable(known) == key).min();
    alike.cloned().unwrap_or(key)
}

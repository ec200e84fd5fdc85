//! Lays the variables over the file, as one tree whose values remember where they came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use config::{FileFormat, Format, Map, Value, ValueKind};
use taskbell_core::name::Name;

use super::section::{FILE_SUFFIX, Section};

pub const VARIABLE_PREFIX: &str = "TASKBELL_";

pub type Table = Map<String, Value>;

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
    lay_over(&mut settings, overrides);
    Ok(Section::top(settings, folder_of(path)?))
}

/// The variable that gave a value, if the file did not.
pub fn variable_of(value: &Value) -> Option<&str> {
    value.origin()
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
        anyhow!("{}: {}", path.display(), without_quotation(&error.to_string()))
    })?;
    fold_keys(table, "")
}

/// The parser quotes the line at fault behind a `|`, and that line may hold a password.
pub fn without_quotation(message: &str) -> String {
    let is_quoted = |line: &&str| {
        line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
    };
    let (quoted, said): (Vec<_>, Vec<_>) = message.lines().partition(is_quoted);
    match quoted.concat().chars().find_map(look_alike) {
        Some(kind) => format!("{}; the line holds {kind}, so type it again", said.join(": ")),
        None => said.join(": "),
    }
}

/// What a web page or a CJK keyboard puts in place of punctuation, and the eye misses.
pub fn look_alike(typed: char) -> Option<&'static str> {
    match typed {
        '‘' | '’' | '“' | '”' => Some("a curly quote"),
        '！'..='～' => Some("a full-width character"),
        '\u{200B}' | '\u{FEFF}' => Some("an invisible character"),
        _ if typed.is_whitespace() && !typed.is_ascii() => Some("a no-break or wide space"),
        _ => None,
    }
}

fn fold_keys(table: Table, path: &str) -> Result<Table> {
    let mut folded = Table::new();
    for (key, mut value) in table {
        let key = Name::normalize(&key).to_string();
        if let ValueKind::Table(inner) = &mut value.kind {
            *inner = fold_keys(std::mem::take(inner), &format!("{path}{key}."))?;
        }
        if folded.insert(key.clone(), value).is_some() {
            bail!("{path}{key} is given twice; letter case does not tell names apart");
        }
    }
    Ok(folded)
}

fn from_variables(variables: BTreeMap<String, String>) -> Result<Table> {
    let mut top = Table::new();
    for (variable, text) in variables {
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
        // Compose files and charts leave a variable blank to mean that it is not set.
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

/// TOML reads `[handlers.order.expire]` as a table in a table, but it can only mean one type.
fn join_type_names(top: &mut Table) -> Result<()> {
    let Some(ValueKind::Table(handlers)) = top.get_mut("handlers").map(|it| &mut it.kind) else {
        return Ok(());
    };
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

fn lay_over(table: &mut Table, overrides: Table) {
    // A secret from a variable replaces the file's, whichever of the two forms each takes.
    for key in overrides.keys() {
        match key.strip_suffix(FILE_SUFFIX) {
            Some(inline) => table.remove(inline),
            None => table.remove(&format!("{key}{FILE_SUFFIX}")),
        };
    }
    for (key, value) in overrides {
        let key = as_the_file_spells(key, table);
        match (table.get_mut(&key).map(|old| &mut old.kind), value.kind.clone()) {
            (Some(ValueKind::Table(old)), ValueKind::Table(new)) => lay_over(old, new),
            _ => drop(table.insert(key, value)),
        }
    }
}

/// A shell allows no `-` or `.` in a variable's name, so `MY_SHOP` also stands for `my-shop`.
fn as_the_file_spells(key: String, table: &Table) -> String {
    if table.contains_key(&key) {
        return key;
    }
    let alike = table.keys().filter(|known| known.replace(['-', '.'], "_") == key).min();
    alike.cloned().unwrap_or(key)
}

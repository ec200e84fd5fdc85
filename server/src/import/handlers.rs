//! Generates the `[handlers.TYPE]` tables for imported tasks, and adds them to a worker's file.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use taskbell_core::name::Name;
use toml::{Table, Value};

use super::Handler;
use super::error::invalid;
use crate::config::without_source_line;
use crate::escape::escape_json;

const OWNER_ONLY: u32 = 0o600;
const GROUP_AND_OTHERS: u32 = 0o077;

/// The handlers that the worker's file lacks, or all of them if no file is given.
pub struct MissingHandlers<'a> {
    pub file: Option<&'a Path>,
    pub toml: String,
    pub count: usize,
}

/// A JSON string is also a valid TOML string.
fn quoted(text: &str) -> String {
    escape_json(&json!(text).to_string())
}

fn list(key: &str, words: &[String]) -> String {
    let words: Vec<_> = words.iter().map(|word| quoted(word)).collect();
    format!("{key} = [{}]\n", words.join(", "))
}

fn settings(handler: &Handler) -> String {
    match handler {
        Handler::Command { command, user, env } => {
            let env = if env.is_empty() { String::new() } else { list("env", env) };
            // Start in `/`: the command changes to its home directory itself, and the user may have
            // no access to the configuration's folder.
            let user =
                user.as_ref().map(|name| format!("user = {}\nfolder = \"/\"\n", quoted(name)));
            [list("command", command), env, user.unwrap_or_default()].concat()
        }
        Handler::Http { url, method } => {
            format!("url = {}\nmethod = {}\n", quoted(url), quoted(method))
        }
    }
}

/// Finds a table as the configuration loader would: ignoring letter case, and with `a.b` as one key
/// or two.
fn find<'a>(table: &'a Table, name: &str) -> Option<&'a Table> {
    table.iter().find_map(|(key, value)| match name.strip_prefix(Name::fold(key).as_str())? {
        "" => value.as_table().filter(|table| !table.values().all(Value::is_table)),
        rest => find(value.as_table()?, rest.strip_prefix('.')?),
    })
}

impl<'a> MissingHandlers<'a> {
    pub fn of(
        handlers: &BTreeMap<Name, Handler>,
        file: Option<&'a Path>,
        note: impl Fn(&str),
    ) -> Result<Self> {
        let title = file.map(|file| file.display().to_string()).unwrap_or_default();
        let old = match file.map(fs::read_to_string) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => None,
            other => other.transpose().with_context(|| format!("cannot read {title}"))?,
        };
        let old = old.unwrap_or_default();
        let parse = |text: &str| {
            text.parse::<Table>()
                .map_err(|error| invalid(&title)(without_source_line(&error.to_string())))
        };
        let existing = parse(&old)?;
        let mut sections = Vec::new();
        for (name, handler) in handlers {
            let settings = settings(handler);
            match find(&existing, &format!("handlers.{name}")) {
                None => {
                    sections.push(format!("\n[handlers.{}]\n{settings}", quoted(name.as_str())))
                }
                Some(own) if parse(&settings)?.iter().all(|(key, it)| own.get(key) == Some(it)) => {
                }
                Some(_) => note(&format!("{title} keeps its own handler for {name}")),
            }
        }
        let toml = sections.concat();
        parse(&format!("{old}{toml}"))?;
        Ok(Self { file, toml, count: sections.len() })
    }

    /// Appends the handlers to the file and runs `work`. If that fails, restores the file.
    pub async fn write_with_rollback<T>(
        &self,
        note: impl Fn(&str),
        work: impl AsyncFnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(path) = self.file.filter(|_| self.count > 0) else { return work().await };
        let title = path.display();
        let unwritten = || format!("cannot write {title}");
        let before = fs::metadata(path).ok();
        // Restrict the file to its owner, because commands, variables and URLs may hold passwords.
        let file = OpenOptions::new().append(true).create(true).mode(OWNER_ONLY).open(path);
        let mut file = file.with_context(unwritten)?;
        let shared = before
            .as_ref()
            .filter(|metadata| metadata.is_file() && metadata.mode() & GROUP_AND_OTHERS != 0);
        if shared.is_some() {
            let closing = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
            closing.with_context(|| {
                format!("{title} is open to other users, and only its owner can change that")
            })?;
        }
        let done = match file.write_all(self.toml.as_bytes()).with_context(unwritten) {
            Ok(()) => work().await,
            Err(error) => Err(error),
        };
        match (&done, &before) {
            (Ok(_), _) if shared.is_some() => note(&format!(
                "only its owner can now read {title}, since handlers may hold passwords"
            )),
            (Ok(_), _) => {}
            (Err(_), None) => {
                let _ = fs::remove_file(path);
            }
            (Err(_), Some(before)) => {
                // Restore the permissions only if the handlers were removed.
                let restored = file.set_len(before.len());
                let _ = restored.and_then(|()| file.set_permissions(before.permissions()));
            }
        }
        done
    }
}

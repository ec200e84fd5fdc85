//! The `[handlers.TYPE]` that imported tasks need in a worker's file.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use taskbell_core::name::Name;
use toml::{Table, Value};

use crate::cli::exit::invalid;
use crate::cli::screen::{self, plain_json};
use crate::config::without_quotation;
use crate::import::Handler;

const OWNER_ONLY: u32 = 0o600;
const GROUP_AND_OTHERS: u32 = 0o077;

/// The handlers that the file lacks; with no file, all.
pub struct Addition<'a> {
    pub file: Option<&'a Path>,
    pub toml: String,
    pub count: usize,
}

/// TOML reads JSON's strings.
fn quoted(text: &str) -> String {
    plain_json(&json!(text).to_string())
}

fn list(key: &str, words: &[String]) -> String {
    let words: Vec<_> = words.iter().map(|word| quoted(word)).collect();
    format!("{key} = [{}]\n", words.join(", "))
}

fn settings(handler: &Handler) -> String {
    match handler {
        Handler::Command { command, user, env } => {
            let env = if env.is_empty() { String::new() } else { list("env", env) };
            // The command goes to its home by itself, and the file's folder may be closed to it.
            let user = user.as_ref().map(|it| format!("user = {}\nfolder = \"/\"\n", quoted(it)));
            [list("command", command), env, user.unwrap_or_default()].concat()
        }
        Handler::Http { url, method } => {
            format!("url = {}\nmethod = {}\n", quoted(url), quoted(method))
        }
    }
}

/// As the configuration is read: in any letter case, and with `a.b` as one key or two.
fn find<'a>(table: &'a Table, name: &str) -> Option<&'a Table> {
    table.iter().find_map(|(key, value)| {
        match name.strip_prefix(Name::normalize(key).as_str())? {
            "" => value.as_table().filter(|it| !it.values().all(Value::is_table)),
            rest => find(value.as_table()?, rest.strip_prefix('.')?),
        }
    })
}

impl<'a> Addition<'a> {
    pub fn of(handlers: &BTreeMap<Name, Handler>, file: Option<&'a Path>) -> Result<Self> {
        let title = file.map(|file| file.display().to_string()).unwrap_or_default();
        let old = match file.map(fs::read_to_string) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => None,
            other => other.transpose().with_context(|| format!("cannot read {title}"))?,
        };
        let old = old.unwrap_or_default();
        let parse = |text: &str| {
            text.parse::<Table>().map_err(|it| invalid(&title)(without_quotation(&it.to_string())))
        };
        let (existing, mut sections) = (parse(&old)?, Vec::new());
        for (name, handler) in handlers {
            let settings = settings(handler);
            match find(&existing, &format!("handlers.{name}")) {
                None => {
                    sections.push(format!("\n[handlers.{}]\n{settings}", quoted(name.as_str())))
                }
                Some(own) if parse(&settings)?.iter().all(|(key, it)| own.get(key) == Some(it)) => {
                }
                Some(_) => {
                    screen::aside(&format!("note: {title} keeps its own handler for {name}"))
                }
            }
        }
        let toml = sections.concat();
        parse(&format!("{old}{toml}"))?;
        Ok(Self { file, toml, count: sections.len() })
    }

    /// Writes the file, and puts it back as it was if `work` then fails.
    pub async fn along<T>(&self, work: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        let Some(path) = self.file.filter(|_| self.count > 0) else { return work().await };
        let title = path.display();
        let unwritten = || format!("cannot write {title}");
        let before = fs::metadata(path).ok();
        // Commands, variables and URLs may hold passwords.
        let file = OpenOptions::new().append(true).create(true).mode(OWNER_ONLY).open(path);
        let mut file = file.with_context(unwritten)?;
        let shared = before.as_ref().filter(|it| it.is_file() && it.mode() & GROUP_AND_OTHERS != 0);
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
            (Ok(_), _) if shared.is_some() => screen::aside(&format!(
                "note: only its owner can now read {title}, since handlers may hold passwords"
            )),
            (Ok(_), _) => {}
            (Err(_), None) => drop(fs::remove_file(path)),
            (Err(_), Some(before)) => {
                // It stays closed if the handlers cannot be taken out again.
                let restored = file.set_len(before.len());
                let _ = restored.and_then(|()| file.set_permissions(before.permissions()));
            }
        }
        done
    }
}

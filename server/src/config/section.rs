//! One table of settings. Values are removed as they are read, so any that remain are unknown.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use config::{Map, Value, ValueKind};
use taskbell_backends::secret_file;

use super::placeholder::has_placeholder;

pub const VARIABLE_PREFIX: &str = "TASKBELL_";

pub type Table = Map<String, Value>;

/// `database_url_file` names a file that holds the `database_url`.
pub const FILE_SUFFIX: &str = "_file";

pub struct Section {
    /// The table's name, such as `apps.shop`. Empty for the top level.
    path: String,
    table: Table,
    known: Vec<&'static str>,
    folder: PathBuf,
}

/// A value, with the name to use in its errors.
pub struct Setting {
    pub value: Value,
    name: String,
    /// Set for the text of a secret file, which is not checked for placeholders.
    is_literal: bool,
}

impl Setting {
    fn new(value: Value, name: String) -> Self {
        Self { value, name, is_literal: false }
    }

    /// Fails if `text`, which is part of the value, contains a placeholder.
    pub fn reject_placeholder(&self, text: &str) -> Result<()> {
        if self.is_literal || !has_placeholder(text) {
            return Ok(());
        }
        // The error leaves out the text, which may be part of a password.
        let cause = "holds a placeholder such as ${NAME}, which is not expanded";
        let parts = self.name.to_uppercase().replace('.', "__").replace('-', "_").replace('"', "");
        Err(match variable_of(&self.value) {
            Some(_) => self.error(format!("{cause}; write the value out")),
            None => self.error(format!(
                "{cause}; write the value out, or set the variable {VARIABLE_PREFIX}{parts}"
            )),
        })
    }

    pub fn error(&self, cause: impl Display) -> Error {
        match variable_of(&self.value) {
            Some(variable) => anyhow!("{} (from {variable}): {cause}", self.name),
            None => anyhow!("{}: {cause}", self.name),
        }
    }

    /// Parses a TOML list, or the text of a variable: a JSON list, or items separated by commas.
    pub fn list<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>> {
        let texts: Option<Vec<String>> = match &self.value.kind {
            ValueKind::Array(items) => {
                items.iter().map(|item| item.clone().into_string().ok()).collect()
            }
            ValueKind::String(text) if text.trim().starts_with('[') => {
                serde_json::from_str(text).ok()
            }
            ValueKind::String(text) => {
                Some(text.split([',', '，', ';']).map(str::to_owned).collect())
            }
            _ => None,
        };
        let texts = texts.ok_or_else(|| self.error(r#"expected a list such as ["a", "b"]"#))?;
        let filled = texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        match filled.map(read).collect::<Result<Vec<_>, _>>() {
            Ok(items) if items.is_empty() => Err(self.error("the list is empty")),
            items => items.map_err(|cause| self.error(cause)),
        }
    }

    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        let text = self.value.clone().into_string();
        let text = text.map_err(|_| self.error("expected one value, not a list or a table"))?;
        let text = text.trim();
        self.reject_placeholder(text)?;
        read(text).map_err(|cause| match text.contains("://") {
            // A URL in the wrong setting may still contain a password, so hide it.
            true => self.error(cause.replace(&format!("{text:?}"), "a URL").replace(text, "a URL")),
            false => self.error(cause),
        })
    }
}

impl Section {
    pub fn top(table: Table, folder: PathBuf) -> Self {
        Self { path: String::new(), table, known: Vec::new(), folder }
    }

    /// The configuration file's folder, against which relative paths are resolved.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn error(&self, cause: impl Display) -> Error {
        anyhow!("{}: {cause}", self.path)
    }

    /// A blank value counts as absent.
    pub fn take(&mut self, key: &'static str) -> Option<Setting> {
        self.known.push(key);
        self.remove(key)
    }

    pub fn parse<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        self.take(key).map(|setting| setting.parse(read)).transpose()
    }

    /// The value of `key`, or the text of the file that `<key>_file` names.
    pub fn take_secret(&mut self, key: &'static str) -> Result<Option<Setting>> {
        let inline = self.take(key);
        let Some(mut file) = self.remove(&format!("{key}{FILE_SUFFIX}")) else { return Ok(inline) };
        if inline.is_some() {
            return Err(file.error(format!("{key} is set too; keep one of them")));
        }
        file.value.kind = file.parse(|path| read_secret(&self.folder, path))?.into();
        Ok(Some(Setting { is_literal: true, ..file }))
    }

    /// Parses a secret. `read` must not quote the text in its error.
    pub fn secret<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        self.take_secret(key)?.map(|setting| setting.parse(read)).transpose()
    }

    /// The table `[<path>.<key>]`.
    pub fn section(&mut self, key: &'static str) -> Result<Option<Self>> {
        let Some(setting) = self.take(key) else { return Ok(None) };
        let misplaced = setting.error(format!("expected a heading [{}]", setting.name));
        let table = setting.value.into_table().map_err(|_| misplaced)?;
        Ok(Some(Self { path: setting.name, table, known: Vec::new(), folder: self.folder.clone() }))
    }

    /// The tables `[<path>.<key>.<name>]`, in order of name.
    pub fn sections(&mut self, key: &'static str) -> Result<Vec<(String, Self)>> {
        let Some(group) = self.take(key) else { return Ok(Vec::new()) };
        let key = &group.name.clone();
        let table_of = |setting: Setting| {
            let misplaced =
                setting.error(format!("expected settings under a heading [{key}.NAME]"));
            setting.value.into_table().map_err(|_| misplaced)
        };
        let mut members: Vec<_> = table_of(group)?.into_iter().collect();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        let section = |(name, value): (String, Value)| {
            let path = join(key, &name);
            let table = table_of(Setting::new(value, path.clone()))?;
            Ok((name, Self { path, table, known: Vec::new(), folder: self.folder.clone() }))
        };
        members.into_iter().map(section).collect()
    }

    /// The values of `key = { name = value, … }`.
    pub fn table<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<(String, T)>> {
        let Some(group) = self.take(key) else { return Ok(Vec::new()) };
        let misshapen = group.error(r#"expected a table, such as { name = "value" }"#);
        let members = group.value.into_table().map_err(|_| misshapen)?.into_iter();
        let member = |(name, value): (String, Value)| {
            let value = Setting::new(value, join(&group.name, &name)).parse(&read)?;
            Ok((name, value))
        };
        members.map(member).collect()
    }

    pub fn list<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<Vec<T>>> {
        self.take(key).map(|setting| setting.list(read)).transpose()
    }

    /// Fails if any setting has not been read.
    pub fn finish(&self) -> Result<()> {
        // Ignore unknown top-level variables: flags, tests and Kubernetes also set `TASKBELL_…`.
        let is_foreign = |value: &Value| self.path.is_empty() && variable_of(value).is_some();
        let unknown = self.table.iter().filter(|(_, value)| !is_foreign(value));
        let Some((key, value)) = unknown.min_by_key(|(key, _)| *key) else { return Ok(()) };
        let mut cause = format!("unknown setting; expected one of {}", self.known.join(", "));
        if !self.path.is_empty() && variable_of(value).is_none() {
            cause.push_str(" (general settings go above the first [heading])");
        }
        Err(Setting::new(value.clone(), join(&self.path, key)).error(cause))
    }

    fn remove(&mut self, key: &str) -> Option<Setting> {
        let value = self.table.remove(key)?;
        let blank = matches!(&value.kind, ValueKind::String(text) if text.trim().is_empty());
        (!blank).then(|| Setting::new(value, join(&self.path, key)))
    }
}

fn join(path: &str, key: &str) -> String {
    let bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let key = if bare && !key.is_empty() { key.to_owned() } else { format!("{key:?}") };
    if path.is_empty() { key } else { format!("{path}.{key}") }
}

fn read_secret(folder: &Path, path: &str) -> Result<String, String> {
    // Quote the path only if the file exists, in case the secret itself was given by mistake.
    let secret = secret_file::read(folder.join(path))
        .map_err(|error| format!("cannot read the file that it names: {error}"))?;
    match secret.expose() {
        // An empty file is an error. If it meant "not set", a half-written file could turn off the
        // lock service.
        "" => Err(format!("the file {path} is empty")),
        secret => Ok(secret.to_owned()),
    }
}

/// The environment variable that a value came from, or `None` if it came from the file.
pub fn variable_of(value: &Value) -> Option<&str> {
    value.origin()
}

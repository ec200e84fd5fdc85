//! Reads a manifest, in YAML or JSON.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value};
use taskbell_core::text::strip_bom;
use yaml_rust2::{Yaml, YamlLoader};

const MERGE_KEY: &str = "<<";

pub fn parse(text: &str) -> Result<Value> {
    let text = strip_bom(text);
    let mut manifest = parse_document(text)?;
    copy_numbers(&parse_document(&with_octal_modes(text))?, &mut manifest);
    Ok(manifest)
}

/// Strings are left as they were written, because they may hold a `mode:` too.
fn copy_numbers(from: &Value, to: &mut Value) {
    match to {
        Value::Number(_) if from.is_number() => *to = from.clone(),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, it)| copy_numbers(&from[at], it))
        }
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, it)| copy_numbers(&from[key], it))
        }
        _ => {}
    }
}

fn parse_document(text: &str) -> Result<Value> {
    let mut documents = YamlLoader::load_from_str(text)
        .map_err(|error| anyhow!("line {}: this is not valid YAML", error.marker().line()))?;
    documents.retain(|document| !document.is_null() && !document.is_badvalue());
    match &documents[..] {
        [document] => to_json(document),
        all => bail!("expected one document, and found {}", all.len()),
    }
}

/// `kubectl` reads a file mode such as `0440` as octal. YAML 1.2, which the parser follows, needs
/// `0o440` for that.
fn with_octal_modes(text: &str) -> String {
    let mut text = text.to_owned();
    for key in [" mode: 0", " defaultMode: 0", "{mode: 0", "{defaultMode: 0"] {
        let ends = Vec::from_iter(text.match_indices(key).map(|(start, _)| start + key.len()));
        for end in ends.into_iter().rev() {
            if text[end..].chars().take_while(|c| c.is_digit(8)).count() == 3 {
                text.insert(end, 'o');
            }
        }
    }
    text
}

fn to_json(yaml: &Yaml) -> Result<Value> {
    Ok(match yaml {
        Yaml::String(text) => text.as_str().into(),
        Yaml::Integer(number) => (*number).into(),
        Yaml::Real(_) => yaml.as_f64().into(),
        Yaml::Boolean(flag) => (*flag).into(),
        Yaml::Array(items) => items.iter().map(to_json).collect::<Result<_>>()?,
        Yaml::Hash(fields) => {
            let mut object = Map::new();
            for (key, value) in fields {
                let key = key.as_str().context("a key is not text; put it in quotes")?;
                match to_json(value)? {
                    Value::Object(merged) if key == MERGE_KEY => {
                        object = merged.into_iter().chain(object).collect();
                    }
                    value => _ = object.insert(key.to_owned(), value),
                }
            }
            object.into()
        }
        Yaml::Alias(_) | Yaml::Null | Yaml::BadValue => Value::Null,
    })
}

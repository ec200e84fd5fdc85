//! Flattens YAML as Spring does, into keys such as `a.b[0]` and the values the application sees.

use std::collections::{HashMap, HashSet};
use std::str::Chars;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use crate::config::describe_look_alike;

pub type Entries = Vec<(String, String)>;
type Result<T> = std::result::Result<T, String>;

const MAX_DEPTH: usize = 64;
/// Limits the total size of keys and values, counting every copy. Aliases can expand a small file
/// enormously.
const MAX_BYTES: usize = 32 << 20;
const BYTES_PER_ENTRY: usize = size_of::<(String, String)>();

struct Reader<'a> {
    text: &'a str,
    parser: Parser<Chars<'a>>,
    anchors: HashMap<usize, Entries>,
    line: usize,
    bytes: usize,
}

pub fn documents(text: &str) -> Result<Vec<Entries>> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { text, parser, anchors: HashMap::new(), line: 1, bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            start @ Event::MappingStart(..) => documents.push(reader.node(start, 0)?),
            Event::Scalar(text, ..) if text.is_empty() => {}
            Event::Scalar(..) | Event::SequenceStart(..) => {
                return Err(reader.error("expected YAML's `key: value`, or a name in .properties"));
            }
            _ => {}
        }
    }
}

/// Spring reads YAML 1.1, where a bare `on` is true, `010` is 8 and `12:30` is 750.
fn converted(text: &str) -> Option<String> {
    match text {
        "~" | "null" | "Null" | "NULL" => return Some(String::new()),
        "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => return Some("true".into()),
        "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            return Some("false".into());
        }
        _ => {}
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) || unsigned.contains(['-', '+']) {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let prefixes = [("0x", 16), ("0b", 2), ("0", 8)];
    let number =
        match prefixes.iter().find_map(|(it, radix)| Some((digits.strip_prefix(it)?, radix))) {
            Some((digits, radix)) => i128::from_str_radix(digits, *radix).ok()?,
            None => {
                let mut parts = digits.split(':');
                let first: i128 = parts.next()?.parse().ok()?;
                parts.try_fold(first, |sum, part| {
                    let sixtieths =
                        part.parse().ok().filter(|value| part.len() <= 2 && *value < 60)?;
                    sum.checked_mul(60)?.checked_add(sixtieths)
                })?
            }
        };
    Some(if text.starts_with('-') { -number } else { number }.to_string())
}

impl Reader<'_> {
    fn error(&self, cause: &str) -> String {
        format!("line {}: {cause}", self.line)
    }

    fn next(&mut self) -> Result<Event> {
        let (event, mark) = self.parser.next_token().map_err(|error| {
            let line = error.marker().line();
            // An unterminated key is reported on the next line, so look at both.
            let mut near =
                self.text.lines().skip(line.saturating_sub(2)).take(2).flat_map(str::chars);
            let advice = match (error.info().contains('@'), near.find_map(describe_look_alike)) {
                (true, _) => "; if Maven fills it in, import the file in target/classes".into(),
                (false, Some(kind)) => format!("; this line or the one before holds {kind}"),
                (false, None) => String::new(),
            };
            format!("line {line}: {}{advice}", error.info())
        })?;
        self.line = mark.line();
        Ok(event)
    }

    /// Reads the node that starts with `first`. The keys are relative to that node.
    fn node(&mut self, first: Event, depth: usize) -> Result<Entries> {
        let (entries, anchor) = match first {
            _ if depth > MAX_DEPTH => return Err(self.error("is nested too deep")),
            Event::Scalar(text, style, anchor, tag) => {
                let is_bare = style == TScalarStyle::Plain && tag.is_none();
                let converted = is_bare.then(|| converted(&text)).flatten();
                (vec![(String::new(), converted.unwrap_or(text))], anchor)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(depth + 1)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth + 1)?, anchor),
            Event::Alias(anchor) => (self.anchors.get(&anchor).cloned().unwrap_or_default(), 0),
            _ => return Err(self.error("expected a value")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, entries.clone());
        }
        Ok(entries)
    }

    fn within(&mut self, start: &str, entries: Entries) -> Result<Entries> {
        let sizes = entries.iter().map(|(key, value)| key.len() + value.len());
        self.bytes += sizes.map(|size| size + start.len() + BYTES_PER_ENTRY).sum::<usize>();
        if self.bytes > MAX_BYTES {
            return Err(self.error("it grows too large as its keys and aliases are spelled out"));
        }
        Ok(entries.into_iter().map(|(key, value)| (format!("{start}{key}"), value)).collect())
    }

    fn sequence(&mut self, depth: usize) -> Result<Entries> {
        let mut entries = Entries::new();
        let mut index = 0;
        loop {
            let item = match self.next()? {
                Event::SequenceEnd => return Ok(entries),
                first => self.node(first, depth)?,
            };
            entries.extend(self.within(&format!("[{index}]"), item)?);
            index += 1;
        }
    }

    /// Later entries win, so those that `<<` merges in come first.
    fn mapping(&mut self, depth: usize) -> Result<Entries> {
        let mut own = Entries::new();
        let mut merged = Entries::new();
        let mut keys = HashSet::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, ..) => key,
                _ => return Err(self.error("expected a key")),
            };
            if !keys.insert(format!(".{key}")) {
                return Err(self.error(&format!("{key} is given twice")));
            }
            let first = self.next()?;
            let value = self.node(first, depth)?;
            match key.as_str() {
                "<<" => merged = self.within("", value)?,
                _ => own.extend(self.within(&format!(".{key}"), value)?),
            }
        }
        // In a list of merged mappings, the first wins. The mapping's own key replaces a merged one
        // entirely.
        let unlisted = merged.into_iter().rev().map(|(key, value)| {
            let rest = key.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            (rest.map_or(&*key, |(_, rest)| rest).to_owned(), value)
        });
        let is_replaced = |key: &str| {
            let ends = key.match_indices(['.', '[']).map(|(end, _)| end).chain([key.len()]);
            ends.into_iter().any(|end| keys.contains(&key[..end]))
        };
        Ok(unlisted.filter(|(key, _)| !is_replaced(key)).chain(own).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_keep_their_spelling_and_own_keys_override_merged_ones() {
        let text = "a: &a {n: 1.10, p: {x: NULL}}\nb: &b {n: 2}\nc: {<<: [*a, *b], p: [y]}\n---\n---\nd: 1";
        let read = documents(text).unwrap();
        let last: HashMap<_, _> = read[0].iter().map(|(key, it)| (&**key, &**it)).collect();
        assert_eq!([last[".c.n"], last[".c.p[0]"], last[".a.p.x"]], ["1.10", "y", ""]);
        assert!(!last.contains_key(".c.p.x") && read.len() == 2, "{read:?}");
    }

    #[test]
    fn unquoted_values_are_converted_as_in_yaml_1_1() {
        let text =
            "a: [on, NO, 010, 0x1F, -1_000, 12:30, '010', !!str on, 0, 089, 02:30, 1:60, 1-2]";
        let values: Vec<_> =
            documents(text).unwrap().remove(0).into_iter().map(|entry| entry.1).collect();
        assert_eq!(values.join(" "), "true false 8 31 -1000 750 010 on 0 089 02:30 1:60 1-2");
    }

    #[test]
    fn invalid_yaml_is_rejected_with_its_line() {
        let doubling = |n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1);
        let bomb =
            format!("k0: &k0 {}\n{}", "x".repeat(999), String::from_iter((1..60).map(doubling)));
        for (text, cause) in [
            ("a: 1\na: 2", "line 2: a is given twice"),
            ("a: @version@", "target/classes"),
            ("a:\n  b:\u{a0}1\n  c: 2", "holds a no-break or wide space"),
            ("a.b=1", ".properties"),
            (&format!("a:\n{}x", "- ".repeat(9999)), "too deep"),
            (&bomb, "too large"),
        ] {
            let error = documents(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! Property tests of the `options` column.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::{Strategy as Generator, any};
use proptest::sample::{Index, select};
use serde_json::{Map, json};

use super::*;
use crate::{duration, limits, property};

/// From a millisecond to the maximum, with each order of magnitude equally likely.
fn any_duration() -> impl Generator<Value = DurationText> {
    let millis = (0..40u32).prop_flat_map(|bits| 1..=1u64 << bits);
    millis.prop_map(|millis| DurationText(Duration::from_millis(millis).min(duration::MAX)))
}

fn any_backoff() -> impl Generator<Value = Backoff> {
    proptest::prop_oneof![
        any_duration().prop_map(Backoff::Doubling),
        vec(any_duration(), 1..4).prop_map(Backoff::Ladder),
    ]
}

fn any_text(letters: &str) -> impl Generator<Value = String> {
    vec(select(Vec::from_iter(letters.chars())), 1..8).prop_map(String::from_iter)
}

proptest::prop_compose! {
    pub(crate) fn valid_options()(
        misfire in option::of(select(vec![Misfire::Once, Misfire::Skip, Misfire::All])),
        misfire_after in option::of(any_duration()),
        shards in option::of(1..=limits::SHARDS),
        finish_by in option::of(any_duration()),
        jitter in option::of(any_duration()),
        shard_param in option::of(any_text("a上\"\\{😀")),
        description in option::of(any_text("a ,=\n\0\"\\[{😀")),
        max_attempts in option::of((any::<u32>(), 1..32u32)),
        backoff in option::of(any_backoff()),
        expires_after in option::of(any_duration()),
        timeout in option::of(any_duration()),
    ) -> Options {
        Options {
            misfire,
            misfire_after,
            shards: shards.map(Shards::Count),
            finish_by: finish_by.map(|length| Text(FinishBy::After(length.0))),
            jitter,
            shard_params: shard_param.map(|value| format!("0={value}")),
            description,
            max_attempts: max_attempts.map(|(number, shift)| (number >> shift).max(1)),
            backoff,
            expires_after,
            timeout,
            ..Options::default()
        }
    }
}

fn written(options: &Options) -> Map<String, Value> {
    serde_json::from_str(options.to_json().as_deref().unwrap_or("{}")).unwrap()
}

#[test]
fn what_is_written_reads_back_however_it_is_typed() {
    property::check(500, (valid_options(), any::<[bool; 11]>()), |(options, are_loose)| {
        let mut typed = written(&options);
        assert_eq!(Options::parse(&json!(typed).to_string()).as_ref(), Ok(&options));
        for ((key, value), is_loose) in typed.iter_mut().zip(are_loose) {
            if is_loose
                && !value.is_array()
                && !["description", "shard_params"].contains(&key.as_str())
            {
                let bare = value.as_str().map_or_else(|| value.to_string(), str::to_uppercase);
                *value = json!(format!(" {bare} "));
            }
        }
        typed.entry("timeout").or_insert(Value::Null);
        let typed = format!("{:#}", json!(typed)).replace('\n', "\r\n");
        assert_eq!(Options::parse(&typed), Ok(options), "{typed}");
    });
}

#[test]
fn the_error_for_one_wrong_entry_names_its_key() {
    let wrong =
        vec![json!(-1), json!(0.5), json!(1e30), json!(true), json!([[]]), json!({"a": {}})];
    let case = (valid_options(), any::<Index>(), select(wrong), option::of(any::<Index>()));
    property::check(1000, case, |(options, entry, mut value, typo)| {
        let mut entries = written(&options);
        if entries.is_empty() {
            return;
        }
        let mut key = entries.keys().nth(entry.index(entries.len())).unwrap().clone();
        if let Some(letter) = typo {
            value = entries.remove(&key).unwrap();
            key.remove(letter.index(key.len()));
        }
        entries.insert(key.clone(), value);
        let json = json!(entries).to_string();
        let error = Options::parse(&json).expect_err(&json);
        assert!(
            [": ", "[0]: "].iter().any(|end| error.starts_with(&format!("{key}{end}"))),
            "{json}: {error}"
        );
    });
}

#[test]
fn damaged_text_is_rejected_or_gives_options_that_read_back() {
    let case = (valid_options(), any::<Index>(), 0..2usize, any_text("0999-.,=\"{[dé"));
    let parsed = property::check(3000, case, |(options, position, removed, inserted)| {
        let mut letters: Vec<_> = json!(written(&options)).to_string().chars().collect();
        let at = position.index(letters.len());
        letters.splice(at..at + removed, inserted.chars());
        let Ok(options) = Options::parse(&String::from_iter(letters)) else { return false };
        assert!((1..=limits::SHARDS).contains(&options.shard_count()));
        assert_eq!(Options::parse(&json!(written(&options)).to_string()), Ok(options));
        true
    });
    let accepted = parsed.into_iter().filter(|is_accepted| *is_accepted).count();
    assert!(accepted > 50, "only {accepted} got past the parser");
}

//! What holds for any options, on seeded random ones.

use fastrand::Rng;
use serde_json::{Map, json};

use super::*;
use crate::duration::MAX;
use crate::limits;
use crate::run::retry::{Defaults, Policy};
use crate::task::TaskRow;

fn sometimes<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    rng.bool().then(|| make(rng))
}

/// From a millisecond to the longest, with each order of magnitude as likely.
fn duration(rng: &mut Rng) -> DurationText {
    let most = 1 << rng.u32(..40);
    DurationText(Duration::from_millis(rng.u64(1..=most)).min(MAX))
}

fn text(rng: &mut Rng, letters: &str) -> String {
    let letters: Vec<_> = letters.chars().collect();
    (0..rng.usize(1..8)).map(|_| letters[rng.usize(..letters.len())]).collect()
}

fn valid(rng: &mut Rng) -> Options {
    let misfires = [Misfire::Once, Misfire::Skip, Misfire::All];
    Options {
        misfire: sometimes(rng, |rng| rng.choice(misfires).unwrap()),
        misfire_after: sometimes(rng, duration),
        shards: sometimes(rng, |rng| Shards::Count(rng.u32(1..=limits::SHARDS))),
        finish_by: sometimes(rng, |rng| Text(FinishBy::After(duration(rng).0))),
        jitter: sometimes(rng, duration),
        shard_params: sometimes(rng, |rng| format!("0={}", text(rng, "a上\"\\{😀"))),
        description: sometimes(rng, |rng| text(rng, "a ,=\n\0\"\\[{😀")),
        max_attempts: sometimes(rng, |rng| (rng.u32(..) >> rng.u32(1..32)).max(1)),
        backoff: sometimes(rng, duration),
        timeout: sometimes(rng, duration),
        ..Options::default()
    }
}

fn written(options: &Options) -> Map<String, Value> {
    serde_json::from_str(options.to_json().as_deref().unwrap_or("{}")).unwrap()
}

#[test]
fn what_is_written_reads_back_however_it_is_typed() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let options = valid(&mut rng);
        let mut typed = written(&options);
        assert_eq!(Options::parse(&json!(typed).to_string()).as_ref(), Ok(&options));

        for (key, value) in &mut typed {
            if rng.bool() && !["description", "shard_params"].contains(&key.as_str()) {
                let bare = value.as_str().map_or_else(|| value.to_string(), str::to_uppercase);
                *value = json!(format!(" {bare} "));
            }
        }
        typed.entry("timeout").or_insert(Value::Null);
        let typed = format!("{:#}", json!(typed)).replace('\n', "\r\n");
        assert_eq!(Options::parse(&typed), Ok(options), "{typed}");
    }
}

#[test]
fn one_wrong_entry_is_refused_by_its_key() {
    let wrong = [json!(-1), json!(0.5), json!(1e30), json!(true), json!([[]]), json!({"a": {}})];
    let mut rng = Rng::with_seed(2);
    for _ in 0..1000 {
        let mut entries = written(&valid(&mut rng));
        let Some(mut key) = rng.choice(entries.keys()).cloned() else { continue };
        let mut value = rng.choice(&wrong).unwrap().clone();
        if rng.bool() {
            value = entries.remove(&key).unwrap();
            key.remove(rng.usize(..key.len()));
        }
        entries.insert(key.clone(), value);
        let json = json!(entries).to_string();
        let error = Options::parse(&json).expect_err(&json);
        assert!(error.starts_with(&format!("{key}: ")), "{json}: {error}");
    }
}

#[test]
fn damaged_text_is_refused_or_gives_options_that_read_back() {
    let mut rng = Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut letters: Vec<_> = json!(written(&valid(&mut rng))).to_string().chars().collect();
        let at = rng.usize(..letters.len());
        letters.splice(at..at + rng.usize(..2), text(&mut rng, "0999-.,=\"{[dé").chars());
        let Ok(options) = Options::parse(&String::from_iter(letters)) else { continue };
        accepted += 1;
        assert!((1..=limits::SHARDS).contains(&options.shard_count()));
        assert_eq!(Options::parse(&json!(written(&options)).to_string()), Ok(options));
    }
    assert!(accepted > 50, "only {accepted} got past the parser");
}

#[test]
fn any_backoff_grows_within_its_bounds_until_the_last_attempt() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..500 {
        let options = valid(&mut rng).to_json();
        let row = TaskRow { task_type: "a".into(), options, ..TaskRow::default() };
        let policy = Policy::of(&row.work().unwrap(), Defaults::default());
        let longest = policy.backoff.max(Duration::from_secs(3600));
        // Jitter is a float, which may lose the last digits of a long wait.
        let slack = Duration::from_micros(1);
        let mut earlier = policy.backoff;
        for failures in (1..policy.max_attempts).take(70) {
            let delay = policy.delay(failures, rng.f64()).unwrap();
            assert!(earlier <= delay + slack && delay <= longest, "{policy:?} after {failures}");
            earlier = delay;
        }
        assert_eq!(policy.delay(policy.max_attempts, rng.f64()), None);
    }
}

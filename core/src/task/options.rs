//! The `options` column.

mod backoff;
mod finish_by;
#[cfg(test)]
pub(crate) mod properties;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::backoff::Backoff;
pub use self::finish_by::FinishBy;
pub use self::values::{Shards, Text, Until};
use super::strategy::Strategy;
use crate::duration::DurationText;
use crate::name::Name;
use crate::task::Invalid;
use crate::text;

/// The minimum for `misfire_after`. Every round opens slightly late, so with less every fire time
/// would be a misfire.
const MIN_MISFIRE_AFTER: Duration = Duration::from_secs(1);
const DEFAULT_MISFIRE_AFTER: Duration = Duration::from_secs(60);

/// What a recurring task does about fire times that passed while it could not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Misfire {
    /// Runs the latest missed fire time.
    #[default]
    Once,
    /// Runs none, and waits for the next fire time.
    Skip,
    /// Runs each, in order.
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    #[serde(deserialize_with = "values::word")]
    pub misfire: Option<Misfire>,
    pub misfire_after: Option<DurationText>,
    pub jitter: Option<DurationText>,
    pub until: Option<Text<Until>>,
    #[serde(deserialize_with = "values::count::<_, { i32::MAX as u32 }>")]
    pub max_rounds: Option<u32>,
    pub calendar: Option<Name>,
    #[serde(deserialize_with = "values::ids")]
    pub after: Option<Vec<String>>,
    pub finish_by: Option<Text<FinishBy>>,
    pub shards: Option<Shards>,
    pub shard_params: Option<String>,
    pub disabled_shards: Option<BTreeSet<u32>>,
    pub strategy: Option<Text<Strategy>>,
    #[serde(deserialize_with = "values::flag")]
    pub failover: Option<bool>,
    pub description: Option<String>,
    #[serde(deserialize_with = "values::count::<_, { i32::MAX as u32 }>")]
    pub max_attempts: Option<u32>,
    pub backoff: Option<Backoff>,
    pub timeout: Option<DurationText>,
    #[serde(deserialize_with = "values::flag")]
    pub ordered: Option<bool>,
    pub expires_after: Option<DurationText>,
}

impl Options {
    /// Parses the column. An error names the key that is wrong. A blank value counts as not set.
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut value: Value = serde_json::from_str(json).map_err(|e| text::not_json(json, &e))?;
        let Some(entries) = value.as_object_mut() else {
            return Err(r#"expected a JSON object, such as {"max_attempts": 5}"#.into());
        };
        for (key, value) in entries {
            let is_blank = value.as_str().is_some_and(|text| text::trim(text).is_empty());
            // A blank `after` stays an error. Treating it as not set would start the task before
            // its parent.
            if is_blank && !["after", "description"].contains(&key.as_str()) {
                *value = Value::Null;
            }
        }
        let options: Self = serde_path_to_error::deserialize(value).map_err(|e| e.to_string())?;
        if options.timeout == Some(DurationText(Duration::ZERO)) {
            return Err("timeout: must be longer than zero; leave it out for no timeout".into());
        }
        if options.expires_after == Some(DurationText(Duration::ZERO)) {
            return Err("expires_after: must be longer than zero".into());
        }
        if let Some(id) = options.after.iter().flatten().find(|id| id.contains('\0')) {
            return Err(format!("after: {id:?} must not hold a NUL"));
        }
        if options.is_broadcast() && *options.strategy() != Strategy::Any {
            return Err("strategy: a broadcast goes to every worker, so it takes none".into());
        }
        options.shard_parameters()?;
        Ok(options)
    }

    /// The column's text, with only what is set; `None` if nothing is.
    pub fn to_json(&self) -> Option<String> {
        let Ok(Value::Object(mut set)) = serde_json::to_value(self) else { return None };
        set.retain(|_, value| !value.is_null());
        (!set.is_empty()).then(|| Value::Object(set).to_string())
    }

    /// Rejects options that need a `cronString` if the task has none, and those that conflict with
    /// one if it has.
    pub fn check_for(&self, recurring: bool) -> Result<(), String> {
        let for_recurring = [
            ("until", self.until.is_some()),
            ("max_rounds", self.max_rounds.is_some()),
            ("calendar", self.calendar.is_some()),
        ];
        match for_recurring.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) if !recurring => Err(format!("{key}: needs a cronString")),
            _ if recurring && self.after.is_some() => {
                Err("after: such a task has no times of its own, so clear its cronString".into())
            }
            _ if self.is_ordered() && (recurring || self.after.is_some()) => {
                Err("ordered: is only for one-shot tasks, without a cronString or `after`".into())
            }
            _ => Ok(()),
        }
    }

    /// A broadcast's count is not known until a worker splits the round.
    pub fn shard_count(&self) -> u32 {
        match self.shards {
            Some(Shards::Count(count)) => count,
            Some(Shards::Broadcast) | None => 1,
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.ordered == Some(true)
    }

    pub fn is_broadcast(&self) -> bool {
        self.shards == Some(Shards::Broadcast)
    }

    pub fn strategy(&self) -> &Strategy {
        self.strategy.as_ref().map_or(&Strategy::Any, |text| &text.0)
    }

    pub fn with_shard(mut self, shard: u32, enabled: bool) -> Result<Self, Invalid> {
        let mut disabled = self.disabled_shards.take().unwrap_or_default();
        if enabled {
            disabled.remove(&shard);
        } else if shard < self.shard_count() && !self.is_broadcast() {
            disabled.insert(shard);
        } else {
            return Err(Invalid::new("shard", format!("the task has no shard {shard} to disable")));
        }
        Ok(Self { disabled_shards: Some(disabled).filter(|shards| !shards.is_empty()), ..self })
    }

    pub fn is_disabled(&self, shard: u32) -> bool {
        self.disabled_shards.as_ref().is_some_and(|shards| shards.contains(&shard))
    }

    pub fn misfire_threshold(&self) -> Duration {
        self.misfire_after.map_or(DEFAULT_MISFIRE_AFTER, |text| text.0.max(MIN_MISFIRE_AFTER))
    }

    pub fn shard_parameter(&self, shard: u32) -> Option<&str> {
        self.shard_parameters().ok()?.get(&shard).copied()
    }

    /// Parses `0=Beijing,1=Shanghai`. A trailing comma is allowed. If a shard is listed twice, the
    /// last value wins.
    fn shard_parameters(&self) -> Result<BTreeMap<u32, &str>, String> {
        let text = self.shard_params.as_deref().unwrap_or("");
        let pairs = text.trim().trim_end_matches(',').split_terminator(',');
        pairs
            .map(|pair| {
                let (shard, value) = pair.split_once('=').unwrap_or((pair, ""));
                let value = value.trim().trim_end_matches('=');
                let is_full_width = match value {
                    "" => pair.contains('＝'),
                    _ => value.contains('，') && value.contains(['=', '＝']),
                };
                match text::to_plain(shard).parse() {
                    _ if is_full_width => {
                        Err(format!("shard_params: {pair:?} needs `,` and `=` in ASCII"))
                    }
                    Ok(shard) if !value.is_empty() && !value.contains('=') => Ok((shard, value)),
                    _ => Err(format!(
                        "shard_params: {pair:?} is not a shard's number, `=` and a value, \
                         as in \"0=Beijing,1=Shanghai\""
                    )),
                }
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loosely_typed_values_mean_the_same() {
        let clean = Options::parse(r#"{"misfire":"skip","shards":4}"#).unwrap();
        let typed = Options::parse(r#"{"misfire":" SKIP","shards":"4","timeout":null}"#).unwrap();
        assert_eq!(clean, typed);
        assert_eq!((clean.misfire, clean.shard_count()), (Some(Misfire::Skip), 4));
    }

    #[test]
    fn an_error_names_the_key_and_the_cause() {
        for (json, cause) in [
            (r#"{"retries":3}"#, "unknown field `retries`"),
            (r#"{"misfire":"never"}"#, "misfire: unknown variant `never`"),
            (r#"{"shards":0}"#, "shards: 0 is not a whole number from 1 to 10000"),
            (r#"{"max_attempts":1.5}"#, "max_attempts: 1.5 is not a whole number"),
            (r#"{"timeout":30}"#, "timeout: invalid type: integer `30`, expected a duration"),
            (r#"{"timeout":"0s"}"#, "timeout: must be longer than zero"),
            (r#"{"strategy":"averge"}"#, "strategy: \"averge\" is not any, average"),
            (r#"{"shards":"broadcast","strategy":"average"}"#, "strategy: a broadcast"),
            (r#"{"disabled_shards":[-1]}"#, "disabled_shards[0]: invalid value"),
            (r#"{"failover":"maybe"}"#, "failover: \"maybe\" is not true or false"),
            (r#"{"until":"soon"}"#, "until: \"soon\" is not a date or time"),
            (r#"{"after":[]}"#, "after: expected a task's id, or a list"),
            (r#"{"finish_by":"6am"}"#, "finish_by: \"6am\" is not a duration such as"),
            (r#"{"jitter":5}"#, "jitter: invalid type"),
            (r#"{"shard_params":"Beijing"}"#, "shard_params: \"Beijing\" is not"),
            (r#"{"backoff":[]}"#, "backoff: a list needs 1 to 100 waits, not 0"),
            (r#"{"backoff":["15s","soon"]}"#, "backoff[1]: \"soon\" is not a duration"),
            (r#"{"backoff":[15]}"#, "backoff[0]: invalid type: integer `15`, expected a duration"),
            (r#"{"backoff":15}"#, "or a list such as"),
            (&serde_json::json!({"backoff": vec!["1s"; 101]}).to_string(), "waits, not 101"),
            (r#"{"expires_after":"0s"}"#, "expires_after: must be longer than zero"),
            ("[]", "expected a JSON object"),
            ("{shards: 2}", "not JSON"),
        ] {
            let error = Options::parse(json).unwrap_err();
            assert!(error.contains(cause), "{json}: {error}");
        }
    }

    #[test]
    fn shard_parameters_are_numbered_pairs() {
        let with = |text: &str| Options::parse(&format!(r#"{{"shard_params":"{text}"}}"#));
        let options = with("0=A, 1 = 上海 ,0=B,").unwrap();
        let found = [0, 1, 2].map(|shard| options.shard_parameter(shard));
        assert_eq!(found, [Some("B"), Some("上海"), None]);
        assert!(with("").is_ok());
        for bad in ["0=", "0=a=b", "0=A,,1=B", "x=y"] {
            assert!(with(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_what_is_set_is_written() {
        assert_eq!(Options::default().to_json(), None);
        let json = r#"{"backoff":"1m 30s","shards":2}"#;
        assert_eq!(Options::parse(json).unwrap().to_json().as_deref(), Some(json));
    }
}

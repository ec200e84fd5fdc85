//! Parses arbitrary text as the `options` column, and checks that it survives serialization.

#![no_main]

use jiff::tz::TimeZone;
use taskbell_core::task::options::Options;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(options) = Options::parse(text) else { return };
    let _ = (options.check_for(true), options.check_for(false), options.shard_parameter(0));
    if let Some(until) = &options.until {
        until.0.in_zone(&TimeZone::get("Pacific/Apia").unwrap());
    }
    let written = options.to_json().unwrap_or("{}".into());
    assert_eq!(Options::parse(&written), Ok(options), "{written}");
});

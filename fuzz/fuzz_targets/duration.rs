//! Parses arbitrary text as a duration, and checks that it survives formatting.

#![no_main]

use taskbell_core::duration::{MAX, format, parse, roughly};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = parse(text) {
        assert!(duration <= MAX && !roughly(duration).is_empty());
        assert_eq!(parse(&format(duration)), Ok(duration));
    }
});

//! Any text as a duration.

#![no_main]

use taskbell_core::duration::{LONGEST, format, parse, roughly};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = parse(text) {
        assert!(duration <= LONGEST && !roughly(duration).is_empty());
        assert_eq!(parse(&format(duration)), Ok(duration));
    }
});

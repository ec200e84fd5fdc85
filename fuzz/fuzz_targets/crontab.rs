//! Imports arbitrary text as a user crontab and as a system crontab.

#![no_main]

use taskbell_fuzz::{check, setup};
use taskbell_server::import::crontab::{Owner, read};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for owner in [Owner::OnEachLine, Owner::User("ops"), Owner::LikelySystem] {
        check(&read(text, owner, &setup()));
    }
});

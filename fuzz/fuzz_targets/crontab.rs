//! Any text as a crontab, a user's or the system's.

#![no_main]

use taskbell_server::import::crontab::Owner;
use taskbell_server::import::crontab::read;
use taskbell_fuzz::{check, setup};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for owner in [Owner::OnEachLine, Owner::User("ops"), Owner::LikelySystem] {
        check(&read(text, owner, &setup()));
    }
});

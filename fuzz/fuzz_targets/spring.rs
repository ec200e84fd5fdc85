//! Spring's placeholders and profiles, and the ElasticJob jobs that they give. The input is lines of
//! `key=value`, in documents that `---` separates. A key that starts with `J.` is a job's.

#![no_main]

use taskbell_fuzz::{check, setup};
use taskbell_server::import::elasticjob;
use taskbell_server::import::spring::{Document, Properties, active_profiles};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let entry = |line: &str| {
        let (key, value) = line.split_once('=')?;
        Some((key.replacen("J.", "elasticjob.jobs.job.", 1), value.to_owned()))
    };
    let document =
        |text: &str| Document { file: "f".into(), entries: text.lines().flat_map(entry).collect() };
    let documents: Vec<_> = text.split("---").map(document).collect();
    let Ok(profiles) = active_profiles(&documents, &[]) else { return };
    let Ok(properties) = Properties::of(&documents, &profiles) else { return };
    elasticjob::service(&properties, &[]);
    check(&elasticjob::read(&properties, &[], &setup()));
});

//! Helpers that the fuzz targets share.

use jiff::Timestamp;
use taskbell_server::import::{ImportOptions, Plan};

/// 2030-01-01.
pub const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub fn setup() -> ImportOptions {
    ImportOptions {
        zone: Some("Europe/Paris".into()),
        prefix: String::new(),
        start: None,
        now: NOW,
    }
}

/// Checks that an import produced only tasks that the server accepts.
pub fn check(plan: &Plan) {
    for job in &plan.jobs {
        job.definition.checked(&job.id).unwrap();
    }
}

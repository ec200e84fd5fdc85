//! Detects that an app has no server.

use std::time::Duration;

use jiff::Timestamp;

use super::{Issue, Kind};
use crate::{duration, say, time};

pub const SERVER_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// Long enough for a server to be restarted without a warning.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(90);

pub fn no_server(last_heartbeat: Option<Timestamp>, now: Timestamp) -> Option<Issue> {
    let sentence = match last_heartbeat.map(|last| time::between(last, now)) {
        Some(age) if age <= MAX_HEARTBEAT_AGE => return None,
        Some(age) => say!(
            "no server has written to this database for {time}, and tasks need one to start",
            time = duration::roughly(age)
        ),
        None => say!("no server has written to this database yet, and tasks need one to start"),
    };
    Some(Issue::new(Kind::Unreachable, "server", sentence))
}

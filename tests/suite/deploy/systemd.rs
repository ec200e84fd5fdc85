//! The units in `deploy/` agree with each other and with the settings' defaults.

const SERVER: &str = include_str!("../../../deploy/taskbell-server.service");
const WORKER: &str = include_str!("../../../deploy/taskbell-worker@.service");

fn setting<'a>(unit: &'a str, name: &str) -> &'a str {
    let found = unit.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    found.unwrap_or_else(|| panic!("the unit has no {name}"))
}

/// When a unit starts, systemd makes its user the owner of the state directory and everything in
/// it.
#[test]
fn a_worker_that_runs_as_root_takes_no_folder_of_the_server_or_of_another_worker() {
    let (server, worker) = (setting(SERVER, "StateDirectory"), setting(WORKER, "StateDirectory"));
    assert!(!std::path::Path::new(worker).starts_with(server), "{worker} is in {server}");
    assert!(worker.contains("%i"), "all workers share {worker}");
}

#[test]
fn a_relative_sqlite_path_is_one_file_for_both_and_the_server_may_write_it() {
    let folder = format!("/var/lib/{}", setting(SERVER, "StateDirectory"));
    assert_eq!(setting(SERVER, "WorkingDirectory"), folder);
    assert_eq!(setting(WORKER, "WorkingDirectory").trim_start_matches('-'), folder);
}

#[test]
fn a_stopping_workers_commands_get_their_whole_grace() {
    let page = include_str!("../../../docs/reference/configuration.md");
    let grace = page.split_once("| `shutdown_grace` | `\"").unwrap().1.split_once("s\"").unwrap().0;
    let timeout = setting(WORKER, "TimeoutStopSec");
    assert!(timeout.parse::<u32>().unwrap() > grace.parse().unwrap());
    assert_eq!(setting(WORKER, "KillMode"), "mixed");
}

//! Tests that run real commands.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;

use super::*;
use crate::config::Size;

const DEADLINE: Duration = Duration::from_secs(60);

/// A child that ignores TERM, and writes its id to `pid` once it does.
const STUBBORN_CHILD: &str = r#"sh -c 'trap "" TERM; echo $$ >new; mv new pid; exec sleep 300' &"#;

struct Script {
    folder: TempDir,
    config: CommandConfig,
}

impl Script {
    fn shell(text: &str) -> Self {
        Self::of("sh", &["-c", text, "script"])
    }

    fn of(program: &str, arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let config = CommandConfig::new(program.into(), arguments, folder.path().into());
        Self { folder, config }
    }

    async fn run(&self, payload: &str, cancelled: impl Future) -> Report {
        let launch = Launch::check(&self.config).unwrap();
        let attempt = Attempt {
            payload,
            trace: None,
            tag: AttemptTag::new(&uuid::Uuid::now_v7().to_string(), 0, 1),
            expiry: &|share| tokio::time::Instant::now() + DEADLINE.mul_f64(share),
        };
        timeout(DEADLINE, run(&launch, attempt, |_| {}, cancelled)).await.expect("the run hangs")
    }

    async fn file(&self, name: &str) -> String {
        let path = self.folder.path().join(name);
        until(|| path.exists()).await;
        std::fs::read_to_string(path).unwrap()
    }

    async fn child(&self) -> Pid {
        Pid::from_raw(self.file("pid").await.trim().parse().unwrap())
    }

    async fn child_ends(&self) {
        let child = self.child().await;
        until(|| !is_running(child)).await;
    }
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(DEADLINE, wait).await.expect("gave up waiting");
}

/// A zombie counts as ended, because an orphan stays one if nothing reaps it.
fn is_running(pid: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    kill(pid, None).is_ok() && !stat.contains(") Z ")
}

#[tokio::test]
async fn the_payload_is_one_argument_and_both_streams_are_kept_in_order() {
    let script = Script::shell(r#"echo $#; echo warning >&2; cat; printf %s "$1""#);
    let payload = r#"{"a": "it's $HOME; `id` *"}"#;
    let report = script.run(payload, pending::<()>()).await;
    assert_eq!(report.verdict, Verdict::Done);
    assert_eq!(report.output, format!("1\nwarning\n{payload}"));
}

#[tokio::test]
async fn a_failure_says_how_it_ended_and_quotes_the_last_line() {
    for (text, verdict) in [
        (
            "seq 200000; echo disk full >&2; echo; exit 3",
            Verdict::Retry("sh exited with status 3: disk full".into()),
        ),
        ("kill -KILL $$", Verdict::Unfinished("sh was ended by SIGKILL".into())),
    ] {
        let report = Script::shell(text).run("{}", pending::<()>()).await;
        assert_eq!(report.verdict, verdict);
    }
}

#[tokio::test]
async fn a_cancel_sends_sigterm_and_then_sigkill() {
    let script = Script::shell(&format!("trap 'echo warned; exit 0' TERM; {STUBBORN_CHILD} wait"));
    let report = script.run("{}", script.child()).await;
    assert_eq!((report.verdict, report.output.as_str()), (Verdict::Cancelled, "warned\n"));
    script.child_ends().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cancel_reaches_a_child_that_has_made_a_group_of_its_own() {
    let plain = Script::shell(&format!("timeout 300 {STUBBORN_CHILD} wait"));
    let leaderless = Script::of("bash", &["-c", &format!("set -m; true | {STUBBORN_CHILD} wait")]);
    for script in [plain, leaderless] {
        assert_eq!(script.run("{}", script.child()).await.verdict, Verdict::Cancelled);
        script.child_ends().await;
    }
}

#[tokio::test]
async fn a_flood_of_output_does_not_hold_up_a_cancel() {
    let script = Script::shell("yes | head -c 1000000; touch flooding; yes");
    assert_eq!(script.run("{}", script.file("flooding")).await.verdict, Verdict::Cancelled);
}

#[tokio::test]
async fn dropping_the_run_sends_sigterm_and_then_sigkill() {
    let script = Script::shell(&format!("trap ': >warned' TERM; {STUBBORN_CHILD} wait"));
    select! {
        report = script.run("{}", pending::<()>()) => panic!("{report:?}"),
        _ = script.child() => {}
    }
    script.file("warned").await;
    script.child_ends().await;
}

#[tokio::test]
async fn dropping_the_run_after_a_cancel_kills_the_group() {
    let script = Script::shell(&format!("trap ': >warned' TERM; {STUBBORN_CHILD} wait"));
    select! {
        _ = script.run("{}", script.child()) => {}
        _ = script.file("warned") => {}
    }
    script.child_ends().await;
}

#[tokio::test]
async fn a_child_left_behind_is_ended_with_the_run() {
    let script = Script::shell("sleep 300 & echo $! >pid; echo bye");
    let report = script.run("{}", pending::<()>()).await;
    assert_eq!((report.verdict, report.output.as_str()), (Verdict::Done, "bye\n"));
    script.child_ends().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_that_holds_the_pipe_lives_on_and_does_not_hang_the_run() {
    let script = Script::shell(
        "setsid sh -c 'echo $$ >new; mv new pid; exec sleep 300' &
         until [ -e pid ]; do sleep 0.01; done; echo bye",
    );
    let report = script.run("{}", pending::<()>()).await;
    let daemon = script.child().await;
    assert!(is_running(daemon));
    kill(daemon, Signal::SIGKILL).unwrap();
    assert_eq!((report.verdict, report.output.as_str()), (Verdict::Done, "bye\n"));
}

/// A shell command that holds this many MiB until it is killed. If `sleep` is killed first, `tail`
/// writes them out, so its output is discarded.
fn holder(mebibytes: u32) -> String {
    format!("(head -c {mebibytes}M /dev/zero; sleep 300) | tail -c {mebibytes}M >/dev/null")
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_memory_limit_counts_descendants_outside_the_group() {
    let part = holder(24);
    let mut script = Script::shell(&format!(
        "echo loading; setsid sh -c 'echo $$ >new; mv new pid; {part}' & {part}"
    ));
    script.config.limits.memory = Some(Size(40 << 20));
    let report = script.run("{}", pending::<()>()).await;
    let Verdict::Unfinished(cause) = &report.verdict else { panic!("{report:?}") };
    assert!(cause.starts_with("sh went over its memory limit of 40MiB, and was killed at "));
    assert!(report.output.starts_with("loading\n"), "{report:?}");
    script.child_ends().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_that_forks_share_counts_once() {
    let mut script =
        Script::shell("text=$(yes | head -c 8M); for _ in $(seq 12); do (sleep 1; :) & done; wait");
    script.config.limits.memory = Some(Size(64 << 20));
    assert_eq!(script.run("{}", pending::<()>()).await.verdict, Verdict::Done);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn cpu_time_adds_up_brief_children_and_leaves_out_waiting() {
    let mut script =
        Script::shell("sleep 0.6; echo rested; while :; do seq 99999 >/dev/null; done");
    script.config.limits.cpu_time = Some(Duration::from_millis(300));
    let report = script.run("{}", pending::<()>()).await;
    let Verdict::Unfinished(cause) = &report.verdict else { panic!("{report:?}") };
    assert!(cause.starts_with("sh went over its cpu_time limit of 300ms"), "{cause}");
    assert!(report.output.starts_with("rested\n"), "{report:?}");
}

#[tokio::test]
async fn a_payload_too_long_for_an_argument_is_not_retried() {
    let report = Script::shell("true").run(&"x".repeat(4_000_000), pending::<()>()).await;
    let Verdict::GiveUp(cause) = report.verdict else { panic!("{report:?}") };
    assert!(cause.contains("4000000 bytes") && cause.contains("shorten dataMap"), "{cause}");
}

#[tokio::test]
async fn a_command_that_cannot_start_comes_with_a_remedy() {
    for (program, text, mode, remedy) in [
        ("./absent.sh", "", 0o755, "paths start in /"),
        ("absent.sh", "", 0o755, "PATH"),
        ("job.sh", "#!/bin/sh\n", 0o755, "write ./job.sh"),
        ("./job.sh", "#!/bin/sh\n", 0o644, "chmod +x"),
        ("./job.sh", "#!/bin/sh\r\n", 0o755, "Windows line ending"),
        ("./job.sh", "\u{feff}#!/bin/sh\n", 0o755, "must begin with"),
    ] {
        // Write the file from another process. If this one did, a child forked by another thread
        // could hold it open, and it could not be executed.
        let mut script = Script::shell(r#"printf %s "$1" >job.sh"#);
        script.run(text, pending::<()>()).await;
        let permissions = std::fs::Permissions::from_mode(mode);
        std::fs::set_permissions(script.folder.path().join("job.sh"), permissions).unwrap();

        script.config.program = program.into();
        let report = script.run("{}", pending::<()>()).await;
        assert!(matches!(&report.verdict, Verdict::Retry(it) if it.contains(remedy)), "{report:?}");
    }
}

//! Runs a handler's command once.

#[cfg(test)]
mod tests;

use std::fs::{File, Permissions};
use std::future::pending;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use nix::sys::signal::Signal;
use taskbell::TraceContext;
use tokio::net::unix::pipe::Receiver;
use tokio::select;
use tokio::time::timeout;

use super::group::{self, Group};
use super::launch::Launch;
use super::report::{Report, Verdict};
use super::tag::AttemptTag;
use super::tail::{Tail, with_last_line};
use super::watchdog::Expiry;
use super::{limits, payload, program};
use crate::config::{CommandConfig, Limits};

/// How long other processes get after the command exits, so that a `tee` can finish or a daemon can
/// leave the group.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// Limits the last read of output, because a process that left the group can keep the pipe open
/// forever.
const FINAL_READ_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub payload: &'a str,
    pub trace: Option<&'a TraceContext>,
    pub tag: AttemptTag,
    pub expiry: Expiry<'a>,
}

enum End {
    Exited(io::Result<ExitStatus>),
    Cancelled,
    Expired,
    /// Killed for exceeding a limit. The text says which.
    Killed(String),
}

/// Runs the command. `write` is called with its output as that arrives.
pub async fn run(
    launch: &Launch,
    attempt: Attempt<'_>,
    write: impl Fn(&str),
    cancelled: impl Future,
) -> Report {
    let config = &launch.config;
    if !group::kill_earlier_attempts(attempt.tag).await {
        let cause = "a process of an earlier attempt still runs, and cannot be killed";
        return Verdict::Retry(format!("cannot start {}: {cause}", config.program)).into();
    }
    let (mut group, mut pipe) = match start(launch, attempt) {
        Ok(started) => started,
        Err(error) => return start_failure(config, attempt.payload, &error).into(),
    };
    let mut tail = Tail::new();
    let end = {
        let mut ending = pin!(supervise(&mut group, config.limits, attempt.tag, cancelled));
        select! {
            end = &mut ending => end,
            () = tail.follow(&mut pipe, &write) => ending.await,
        }
    };
    drop(group);
    let _ = timeout(FINAL_READ_TIMEOUT, tail.follow(&mut pipe, &write)).await;

    let program = &config.program;
    let output = tail.into_text();
    let verdict = match end {
        End::Cancelled => Verdict::Cancelled,
        End::Expired => Verdict::Expired,
        End::Killed(excess) => Verdict::Unfinished(format!("{program} {excess}")),
        End::Exited(Ok(status)) if status.success() => Verdict::Done,
        End::Exited(Ok(status)) => {
            let cause = format!("{program} {}", failure(status, &output));
            if status.code().is_some() { Verdict::Retry(cause) } else { Verdict::Unfinished(cause) }
        }
        End::Exited(Err(error)) => {
            Verdict::Unfinished(format!("cannot wait for {program}: {error}"))
        }
    };
    Report { verdict, output }
}

fn start<'a>(launch: &Launch, attempt: Attempt<'a>) -> io::Result<(Group<'a>, Receiver)> {
    // One pipe for both streams keeps their lines in order.
    let (reader, writer) = io::pipe()?;
    let reader = Receiver::from_owned_fd(reader.into())?;
    let writer = File::from(OwnedFd::from(writer));
    if launch.config.user.is_some() {
        // Without this, the other user could not open /dev/stdout and /dev/stderr.
        let _ = writer.set_permissions(Permissions::from_mode(0o622));
    }
    let mut command = launch.command(attempt.payload, attempt.trace);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Ok((Group::spawn(command.into(), attempt.tag, attempt.expiry)?, reader))
}

/// Waits until the whole group has ended. Returns the first event that ended it.
async fn supervise(
    group: &mut Group<'_>,
    limits: Limits,
    tag: AttemptTag,
    cancelled: impl Future,
) -> End {
    let mut cancelled = pin!(cancelled);
    let leader = group.id();
    let watch = group.watch();
    let mut renewing = pin!(watch.keep_renewing().fuse());
    let end = select! {
        biased;
        // Check for expiry, because a command may exit with 0 on the watchdog's SIGTERM.
        exit = group.leader_exit() => match watch.has_expired() {
            true => End::Expired,
            false => End::Exited(exit),
        },
        _ = &mut cancelled => End::Cancelled,
        () = &mut renewing => End::Expired,
        excess = limits::enforce(limits, leader, tag) => End::Killed(excess),
    };
    let ending = async {
        if let End::Exited(exit) = &end {
            // Spare daemons only after a success. Otherwise one would run alongside the retry.
            if exit.as_ref().is_ok_and(ExitStatus::success) {
                group.spare_daemons();
            }
            select! {
                _ = group.ends_within(EXIT_GRACE) => {}
                _ = cancelled => {}
            }
        }
        group.end().await;
    };
    select! {
        () = ending => {}
        () = renewing.then(|()| pending()) => {}
    }
    end
}

fn start_failure(config: &CommandConfig, payload: &str, error: &io::Error) -> Verdict {
    let program = &config.program;
    match error.kind() {
        ErrorKind::ArgumentListTooLong => {
            Verdict::GiveUp(format!("cannot start {program}: {}", payload::too_long(payload)))
        }
        _ => Verdict::Retry(program::start_failure(program, &config.folder, error)),
    }
}

fn failure(status: ExitStatus, output: &str) -> String {
    let how = match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(signal))) => format!("was ended by {signal}"),
        _ => format!("ended with {status}"),
    };
    with_last_line(how, output)
}

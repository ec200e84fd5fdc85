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
use super::mark::Mark;
use super::report::{Report, Verdict};
use super::tail::Tail;
use super::watchdog::Expiry;
use super::{limits, program};
use crate::config::{CommandConfig, Limits};

/// After a command exits: time for its `tee` to finish, or its daemon to leave the group.
const LINGER: Duration = Duration::from_secs(1);
/// A process that has left the group can hold the pipe open for ever.
const LAST_READ: Duration = Duration::from_millis(200);
const MAX_QUOTED_LINE: usize = 300;

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub payload: &'a str,
    pub trace: Option<&'a TraceContext>,
    pub mark: Mark,
    pub expiry: Expiry<'a>,
}

enum End {
    Exited(io::Result<ExitStatus>),
    Cancelled,
    Expired,
    /// For going over the limit that this names.
    Killed(String),
}

/// `show` gets the end of the output each time that grows.
pub async fn run(
    launch: &Launch,
    attempt: Attempt<'_>,
    show: impl Fn(String),
    cancelled: impl Future,
) -> Report {
    let config = &launch.config;
    if !group::end_earlier_attempts(attempt.mark).await {
        let cause = "a process of an earlier attempt still runs, and cannot be killed";
        return Verdict::Retry(format!("cannot start {}: {cause}", config.program)).into();
    }
    let (mut group, mut pipe) = match start(launch, attempt) {
        Ok(started) => started,
        Err(error) => return not_started(config, attempt.payload, &error).into(),
    };
    let mut tail = Tail::default();
    let end = {
        let mut ending = pin!(supervise(&mut group, config.limits, attempt.mark, cancelled));
        select! {
            end = &mut ending => end,
            () = tail.follow(&mut pipe, &show) => ending.await,
        }
    };
    drop(group);
    let _ = timeout(LAST_READ, tail.follow(&mut pipe, &show)).await;

    let (program, output) = (&config.program, tail.text());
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
        // Or that user could not open /dev/stdout and /dev/stderr.
        let _ = writer.set_permissions(Permissions::from_mode(0o622));
    }
    let mut command = launch.command(attempt.payload, attempt.trace);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Ok((Group::spawn(command.into(), attempt.mark, attempt.expiry)?, reader))
}

/// Returns when the whole group has ended, with what came first.
async fn supervise(
    group: &mut Group<'_>,
    limits: Limits,
    mark: Mark,
    cancelled: impl Future,
) -> End {
    let (mut cancelled, leader, watch) = (pin!(cancelled), group.id(), group.watch());
    let mut renewing = pin!(watch.keep_renewing().fuse());
    let end = select! {
        biased;
        // A command may well exit with 0 on the watchdog's TERM.
        exit = group.leader_exit() => match watch.has_expired() {
            true => End::Expired,
            false => End::Exited(exit),
        },
        _ = &mut cancelled => End::Cancelled,
        () = &mut renewing => End::Expired,
        excess = limits::enforce(limits, leader, mark) => End::Killed(excess),
    };
    let ending = async {
        if let End::Exited(exit) = &end {
            // After a failure, a daemon would run beside the next attempt.
            if exit.as_ref().is_ok_and(ExitStatus::success) {
                group.spare_daemons();
            }
            select! {
                _ = group.ends_within(LINGER) => {}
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

fn not_started(config: &CommandConfig, payload: &str, error: &io::Error) -> Verdict {
    let program = &config.program;
    match error.kind() {
        ErrorKind::ArgumentListTooLong => Verdict::GiveUp(format!(
            "cannot start {program}: the task's JSON, which holds dataMap twice, is {} bytes and \
             too long for one argument; shorten dataMap, or use an HTTP handler",
            payload.len()
        )),
        _ => Verdict::Retry(program::not_started(program, &config.folder, error)),
    }
}

fn failure(status: ExitStatus, output: &str) -> String {
    let how = match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(signal))) => format!("was ended by {signal}"),
        _ => format!("ended with {status}"),
    };
    match output.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty()) {
        Some(line) => format!("{how}: {line:.MAX_QUOTED_LINE$}"),
        None => how,
    }
}

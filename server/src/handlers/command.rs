//! Runs a handler's command once.

#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use taskbell::TraceContext;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio::select;
use tokio::time::timeout;

use super::group::Group;
use super::report::{Report, Verdict};
use super::tail::Tail;
use crate::config::{CommandConfig, VARIABLE_PREFIX};

/// After a command exits: time for its `tee` to finish, or its daemon to leave the group.
const LINGER: Duration = Duration::from_secs(1);
/// A process that has left the group can hold the pipe open for ever.
const LAST_READ: Duration = Duration::from_millis(200);
const LONGEST_QUOTED_LINE: usize = 300;

/// `show` gets the end of the output each time that grows.
pub async fn run(
    config: &CommandConfig,
    payload: &str,
    trace: Option<&TraceContext>,
    show: impl Fn(String),
    cancelled: impl Future,
) -> Report {
    let (mut group, mut pipe) = match start(config, payload, trace) {
        Ok(started) => started,
        Err(error) => return not_started(config, payload, &error).into(),
    };
    let mut tail = Tail::default();
    let mut ending = pin!(supervise(&mut group, cancelled));
    let exit = select! {
        exit = &mut ending => exit,
        () = tail.follow(&mut pipe, &show) => ending.await,
    };
    let _ = timeout(LAST_READ, tail.follow(&mut pipe, &show)).await;

    let (program, output) = (&config.program, tail.text());
    let verdict = match exit {
        None => Verdict::Cancelled,
        Some(Ok(status)) if status.success() => Verdict::Done,
        Some(Ok(status)) => Verdict::Retry(format!("{program} {}", failure(status, &output))),
        Some(Err(error)) => Verdict::Retry(format!("cannot wait for {program}: {error}")),
    };
    Report { verdict, output }
}

fn start(
    config: &CommandConfig,
    payload: &str,
    trace: Option<&TraceContext>,
) -> io::Result<(Group, Receiver)> {
    // One pipe for both streams keeps their lines in order.
    let (reader, writer) = io::pipe()?;
    let reader = Receiver::from_owned_fd(reader.into())?;
    let mut command = Command::new(path_of(config));
    command.args(&config.arguments).arg(payload).current_dir(&config.folder);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    for (name, _) in std::env::vars_os() {
        // They hold the passwords of every app's database.
        if name.as_encoded_bytes().starts_with(VARIABLE_PREFIX.as_bytes()) {
            command.env_remove(name);
        }
    }
    // Whatever started the worker has nothing to do with this run.
    command.env_remove("TRACEPARENT").env_remove("TRACESTATE");
    let headers = trace.into_iter().flat_map(TraceContext::headers);
    command.envs(headers.map(|(name, value)| (name.to_uppercase(), value)));
    Ok((Group::spawn(command)?, reader))
}

/// A bare name is left for `PATH` to find.
fn path_of(config: &CommandConfig) -> PathBuf {
    match config.program.contains('/') {
        true => config.folder.join(&config.program),
        false => config.program.clone().into(),
    }
}

/// Returns when the whole group has ended: with the command's exit, unless it was cancelled first.
async fn supervise(group: &mut Group, cancelled: impl Future) -> Option<io::Result<ExitStatus>> {
    let mut cancelled = pin!(cancelled);
    let exit = select! {
        biased;
        exit = group.leader_exit() => Some(exit),
        _ = &mut cancelled => None,
    };
    if exit.is_some() {
        select! {
            _ = group.ends_within(LINGER) => {}
            _ = cancelled => {}
        }
    }
    group.end().await;
    exit
}

fn not_started(config: &CommandConfig, payload: &str, error: &io::Error) -> Verdict {
    let program = &config.program;
    let exists = config.folder.join(program).is_file();
    let hint = match error.kind() {
        ErrorKind::ArgumentListTooLong => {
            return Verdict::GiveUp(format!(
                "cannot start {program}: the task's JSON, which holds dataMap twice, is {} bytes \
                 and too long for one argument; shorten dataMap, or use an HTTP handler",
                payload.len()
            ));
        }
        ErrorKind::NotFound if !exists && program.contains('/') => {
            format!("; paths start in {}", config.folder.display())
        }
        ErrorKind::NotFound if !exists => "; it is not on the worker's PATH".into(),
        ErrorKind::NotFound if !program.contains('/') => format!("; write ./{program}"),
        ErrorKind::NotFound => {
            "; its #! line names a missing interpreter, or has a Windows line ending".into()
        }
        ErrorKind::PermissionDenied if exists => "; make it executable with chmod +x".into(),
        _ if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
            "; a script must begin with a line such as #!/bin/sh".into()
        }
        _ => String::new(),
    };
    Verdict::Retry(format!("cannot start {program}: {error}{hint}"))
}

fn failure(status: ExitStatus, output: &str) -> String {
    let how = match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(signal))) => format!("was ended by {signal}"),
        _ => format!("ended with {status}"),
    };
    match output.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty()) {
        Some(line) => format!("{how}: {line:.LONGEST_QUOTED_LINE$}"),
        None => how,
    }
}

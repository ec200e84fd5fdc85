//! Starts a command as another user.
//!
//! `Command::uid` would drop the user's supplementary groups. So the worker starts its own binary
//! under another name as a launcher, which switches to the user and then executes the command.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail};
use nix::unistd::{Uid, User, setgid, setuid};

use super::program;

const NAME: &str = "taskbell-run-as";
/// The variable that passes the command's own variables to the launcher, as JSON.
const VARIABLES: &str = "TASKBELL_RUN_AS_ENV";
/// The exit code that shells use for a command that cannot be executed.
const CANNOT_START: u8 = 126;

/// Builds the launcher's command, to which the caller appends the program and its arguments.
/// Without a program, the launcher only checks the user and the working directory.
pub fn command(user: &User) -> Command {
    // This path still names the running binary after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(&user.name);
    command
}

/// The launcher sets these only after it has switched user. Otherwise a variable such as
/// `LD_PRELOAD` would run code as root.
pub fn set_variables<'a>(
    command: &mut Command,
    variables: impl Iterator<Item = (&'a str, &'a str)>,
) {
    command.env(VARIABLES, serde_json::json!(variables.collect::<Vec<_>>()).to_string());
}

/// Acts as the launcher if [`command`] started this process. Otherwise returns `None`.
pub fn run_if_launcher() -> Option<ExitCode> {
    env::args_os().next().filter(|name| name == NAME)?;
    let Err(error) = launch(&env::args().skip(1).collect::<Vec<_>>()) else {
        return Some(ExitCode::SUCCESS);
    };
    eprintln!("{error:#}");
    Some(CANNOT_START.into())
}

/// Looks a user up by name, and then by id.
pub fn find(name: &str) -> Result<User> {
    let found = match (User::from_name(name), name.parse()) {
        (Ok(None), Ok(id)) => User::from_uid(Uid::from_raw(id)),
        (found, _) => found,
    };
    found
        .with_context(|| format!("cannot look up {name:?}"))?
        .with_context(|| format!("this machine has no user {name:?}"))
}

fn launch(words: &[String]) -> Result<()> {
    let [name, command @ ..] = words else { bail!("no user is named") };
    let user = find(name)?;
    let folder = env::current_dir()?;
    join_groups(&user)
        .and_then(|()| Ok(setgid(user.gid)?))
        .and_then(|()| Ok(setuid(user.uid)?))
        .with_context(|| format!("cannot become {name}, which takes CAP_SETUID and CAP_SETGID"))?;
    env::set_current_dir(&folder)
        .with_context(|| format!("{name} cannot enter the folder {}", folder.display()))?;
    let [program, arguments @ ..] = command else { return Ok(()) };
    let variables = env::var(VARIABLES).ok().and_then(|json| serde_json::from_str(&json).ok());
    let variables: Vec<(String, String)> = variables.unwrap_or_default();
    let mut command = Command::new(program::path(program, &folder));
    let error = command.args(arguments).env_remove(VARIABLES).envs(variables).exec();
    Err(anyhow!("as {name}, {}", program::start_failure(program, &folder, &error)))
}

#[cfg(target_os = "linux")]
fn join_groups(user: &User) -> Result<()> {
    Ok(nix::unistd::initgroups(&std::ffi::CString::new(user.name.as_str())?, user.gid)?)
}

#[cfg(not(target_os = "linux"))]
fn join_groups(_: &User) -> Result<()> {
    bail!("it needs Linux")
}

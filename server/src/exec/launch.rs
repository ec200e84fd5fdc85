//! Sets up a command's user, working directory and environment.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};
use taskbell::TraceContext;

use super::{proc, program, run_as};
use crate::config::{CommandConfig, Limits, VARIABLE_PREFIX};

/// The worker's variables that are kept under `clean_env`.
const BASIC_VARIABLES: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

/// A command whose settings have been checked on this machine.
#[derive(Debug)]
pub struct Launch {
    pub config: CommandConfig,
    user: Option<User>,
}

impl Launch {
    /// Checks the settings. An error starts with the name of the bad setting.
    pub fn check(config: &CommandConfig) -> Result<Self> {
        let words = [&config.program].into_iter().chain(&config.arguments);
        super::payload::check_is_no_script(words)
            .map_err(|cause| anyhow::anyhow!("command: {cause}"))?;
        let folder = config.folder.display();
        let found = config.folder.metadata();
        let found = found.with_context(|| format!("folder: cannot use {folder}"))?;
        ensure!(found.is_dir(), "folder: {folder} is a file");
        let inside = config.folder.join(".").metadata();
        inside.with_context(|| format!("folder: cannot enter {folder}"))?;
        ensure!(
            config.limits == Limits::default() || proc::is_available(),
            "memory and cpu_time need Linux, with /proc mounted"
        );
        let user = config.user.as_deref().map(run_as::find).transpose().context("user")?;
        let launch = Self { config: config.clone(), user };
        launch.try_user(Uid::effective()).context("user")?;
        Ok(launch)
    }

    fn try_user(&self, own: Uid) -> Result<()> {
        let Some(user) = self.user.as_ref().filter(|user| user.uid != own) else { return Ok(()) };
        ensure!(
            own.is_root(),
            "only root can run a command as {}, and this worker has the user id {own}",
            user.name
        );
        let trial = run_as::command(user).current_dir(&self.config.folder).output();
        let trial = trial.context("another user needs Linux, with /proc mounted")?;
        if !trial.status.success() {
            bail!("{}", String::from_utf8_lossy(&trial.stderr).trim());
        }
        Ok(())
    }

    pub fn command(&self, payload: &str, trace: Option<&TraceContext>) -> Command {
        let CommandConfig { program, arguments, folder, clean_env, .. } = &self.config;
        let other_user = self.user.as_ref().filter(|user| user.uid != Uid::effective());
        let mut command = match other_user {
            Some(user) => {
                let mut launcher = run_as::command(user);
                launcher.arg(program);
                launcher
            }
            None => Command::new(program::path(program, folder)),
        };
        command.args(arguments).arg(payload).current_dir(folder);
        for (name, _) in env::vars_os() {
            if !is_inherited(&name.to_string_lossy(), *clean_env) {
                command.env_remove(name);
            }
        }
        if let Some(User { name, dir, .. }) = &self.user {
            command.env("HOME", dir).env("USER", name).env("LOGNAME", name);
        }
        let headers = trace.into_iter().flat_map(TraceContext::headers);
        command.envs(headers.map(|(name, value)| (name.to_uppercase(), value)));
        let variables = self
            .config
            .env
            .iter()
            .map(|variable| (variable.name.as_str(), variable.value.as_str()));
        if other_user.is_some() {
            run_as::set_variables(&mut command, variables);
        } else {
            command.envs(variables);
        }
        command
    }
}

fn is_inherited(variable: &str, clean_env: bool) -> bool {
    match variable {
        _ if clean_env => BASIC_VARIABLES.contains(&variable),
        // The worker's own trace context is unrelated to this run.
        "TRACEPARENT" | "TRACESTATE" => false,
        // `TASKBELL_…` variables can hold the passwords of every app's database.
        _ => !variable.starts_with(VARIABLE_PREFIX),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_root_worker_can_switch_user() {
        let config = CommandConfig::new("true".into(), Vec::new(), "/".into());
        let nobody = run_as::find("nobody").unwrap();
        let launch = Launch { config, user: run_as::find(&nobody.uid.to_string()).ok() };
        launch.try_user(nobody.uid).unwrap();
        assert_eq!(
            launch.try_user(Uid::from_raw(1000)).unwrap_err().to_string(),
            "only root can run a command as nobody, and this worker has the user id 1000"
        );
    }
}

//! Resolves a command's program, and explains why it failed to start.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

/// Resolves a path against `folder`. A name without a `/` is left for the `PATH` lookup.
pub fn path(program: &str, folder: &Path) -> PathBuf {
    match program.contains('/') {
        true => folder.join(program),
        false => program.into(),
    }
}

pub fn start_failure(program: &str, folder: &Path, error: &io::Error) -> String {
    let exists = folder.join(program).is_file();
    let hint = match error.kind() {
        ErrorKind::NotFound if !folder.is_dir() => {
            format!("; the folder {} is gone", folder.display())
        }
        ErrorKind::NotFound if !exists && program.contains('/') => {
            format!("; paths start in {}", folder.display())
        }
        ErrorKind::NotFound if !exists => "; it is not on the worker's PATH".into(),
        ErrorKind::NotFound if !program.contains('/') => format!("; write ./{program}"),
        ErrorKind::NotFound => {
            "; its #! line names a missing interpreter, or has a Windows line ending".into()
        }
        ErrorKind::PermissionDenied if exists => {
            "; this user may not run it; see its owner, or use chmod +x".into()
        }
        ErrorKind::PermissionDenied if !program.contains('/') => {
            "; the worker's PATH has no such program that this user may run".into()
        }
        _ if error.raw_os_error() == Some(Errno::ENOEXEC as i32) => {
            "; a script must begin with a line such as #!/bin/sh".into()
        }
        _ => String::new(),
    };
    format!("cannot start {program}: {error}{hint}")
}

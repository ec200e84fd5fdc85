//! Decides whether a crontab's lines name a user before the command, as system crontabs do.

use taskbell_core::task::Invalid;

use super::command::is_program;
use super::line::{Line, first_word};
use crate::import::Plan;

/// Names that are always users, never programs.
const USUAL_USERS: [&str; 3] = ["root", "www-data", "nobody"];
/// Names that are always commands, never users.
#[rustfmt::skip]
const SHELL_WORDS: [&str; 22] = [
    ".", "bash", "cd", "command", "echo", "env", "exec", "export", "flock", "for", "if", "ionice",
    "nice", "nohup", "set", "sh", "sleep", "source", "su", "sudo", "timeout", "umask",
];
const UNCLEAR: &str = "cannot tell whether the word after the times is a user or a program; \
    pass --system if each line names a user, and else --user NAME or --no-system";

/// The user that a crontab's commands run as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    /// A system crontab, with a user before each command.
    OnEachLine,
    User(&'a str),
    /// A user's crontab with no known owner. Commands run as the worker's user.
    Worker,
    /// The path looks like a system crontab's, but is not this machine's own.
    LikelySystem,
    Unknown,
}

impl<'a> Owner<'a> {
    /// Infers the format from the lines, if neither a flag nor the file's path has decided it.
    pub(super) fn resolve(self, lines: &[Line], plan: &mut Plan) -> Result<Self, Invalid> {
        let commands = || lines.iter().map(|line| line.rest);
        let has_usual_user = commands().any(|command| USUAL_USERS.contains(&first_word(command).0));
        let all_can = commands().all(can_name_user);
        let some_seem_to = has_usual_user || commands().any(seems_to_name_user);
        let all_seem_to =
            all_can && some_seem_to && !commands().any(|command| is_program(first_word(command).0));
        match self {
            Self::LikelySystem if has_usual_user || lines.is_empty() => Ok(Self::OnEachLine),
            Self::LikelySystem if all_seem_to && commands().any(has_program_second) => {
                let reason = "each line is taken to name one; pass --no-system if none does";
                plan.note("crontab", "user", reason);
                Ok(Self::OnEachLine)
            }
            Self::LikelySystem if all_can || some_seem_to => Err(Invalid::new("user", UNCLEAR)),
            Self::Unknown if all_seem_to || (all_can && has_usual_user) => {
                Err(Invalid::new("user", UNCLEAR))
            }
            Self::LikelySystem | Self::Unknown => Ok(Self::Worker),
            settled => Ok(settled),
        }
    }

    /// Splits the text after a line's time fields into the user and the command.
    pub(super) fn split(self, rest: &'a str) -> Result<(Option<&'a str>, &'a str), Invalid> {
        let (word, after_word) = first_word(rest);
        let refuse = |cause| Err(Invalid::new("user", cause));
        match self {
            Self::OnEachLine if is_user(word) && !after_word.is_empty() => {
                Ok((Some(word), after_word))
            }
            Self::OnEachLine => {
                refuse("expected a user and a command; is this a user's own crontab?")
            }
            _ if USUAL_USERS.contains(&word) => {
                refuse("the command starts with a user's name; pass --system")
            }
            Self::User(user) => Ok((Some(user), rest)),
            _ => Ok((None, rest)),
        }
    }
}

/// A machine's account in a Windows domain ends in `$`.
fn is_user(word: &str) -> bool {
    let name = word.strip_suffix('$').unwrap_or(word);
    name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c))
        && !SHELL_WORDS.contains(&word)
}

fn can_name_user(rest: &str) -> bool {
    let (word, command) = first_word(rest);
    let command = command.strip_prefix("-n ").unwrap_or(command);
    is_user(word) && command.starts_with(|c| !"-<>|&;#".contains(c)) && !command.starts_with("2>")
}

/// Whether the second word is clearly a program. Any other path may be the first word's argument.
fn has_program_second(rest: &str) -> bool {
    let (second, _) = first_word(first_word(rest).1);
    is_program(second) || SHELL_WORDS.contains(&second) || second.contains("bin/")
}

/// Whether the first word is not a known program, and the second could start a command.
fn seems_to_name_user(rest: &str) -> bool {
    let (word, command) = first_word(rest);
    let (next, _) = first_word(command);
    let starts_command = next.starts_with(['/', '(', '[', '$'])
        || ["./", "~/"].iter().any(|folder| next.starts_with(folder))
        || SHELL_WORDS.contains(&next)
        || is_program(next);
    can_name_user(rest) && !is_program(word) && starts_command
}

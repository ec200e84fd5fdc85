//! Whether a crontab's lines name a user before the command, as the system's do.

use taskbell_core::task::Invalid;

use super::command::is_program;
use super::line::{Line, first_word};
use crate::import::Plan;

/// Accounts that no program is named after.
const USUAL_USERS: [&str; 3] = ["root", "www-data", "nobody"];
/// Commands that no account is named after.
#[rustfmt::skip]
const SHELL_WORDS: [&str; 22] = [
    ".", "bash", "cd", "command", "echo", "env", "exec", "export", "flock", "for", "if", "ionice",
    "nice", "nohup", "set", "sh", "sleep", "source", "su", "sudo", "timeout", "umask",
];
const UNCLEAR: &str = "cannot tell whether the word after the times is a user or a program; \
    pass --system if each line names a user, and else --user NAME or --no-system";

/// Whose commands they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    /// The system's form, with a user before each command.
    OnEachLine,
    User(&'a str),
    /// A user's form, and no user is named.
    Worker,
    /// The file's path is like a system crontab's, but it is not this machine's.
    LikelySystem,
    Unknown,
}

impl<'a> Owner<'a> {
    /// Lets the lines decide what neither a flag nor the file's place has.
    pub(super) fn settled_by(self, lines: &[Line], plan: &mut Plan) -> Result<Self, Invalid> {
        let commands = || lines.iter().map(|line| line.rest);
        let has_usual_user = commands().any(|it| USUAL_USERS.contains(&first_word(it).0));
        let all_can = commands().all(can_name_user);
        let some_seem_to = has_usual_user || commands().any(seems_to_name_user);
        let all_seem_to =
            all_can && some_seem_to && !commands().any(|it| is_program(first_word(it).0));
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

    /// The user and the command, from what follows a line's times.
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

/// Any other path after the first word may be that word's argument.
fn has_program_second(rest: &str) -> bool {
    let (second, _) = first_word(first_word(rest).1);
    is_program(second) || SHELL_WORDS.contains(&second) || second.contains("bin/")
}

/// A word that is no known program, and then what could start a command.
fn seems_to_name_user(rest: &str) -> bool {
    let (word, command) = first_word(rest);
    let (next, _) = first_word(command);
    let starts_command = next.starts_with(['/', '(', '[', '$'])
        || ["./", "~/"].iter().any(|folder| next.starts_with(folder))
        || SHELL_WORDS.contains(&next)
        || is_program(next);
    can_name_user(rest) && !is_program(word) && starts_command
}

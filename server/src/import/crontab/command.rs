//! Names the command of a crontab line, and builds a handler that runs it as cron would.

use taskbell_core::name::digest;

use super::Variables;
use crate::import::Handler;

const SHELL: &str = "/bin/sh";
/// Falls back to `/`, because a service account often has no home directory.
const GO_HOME: &str = r#"cd "${HOME:-/}" 2>/dev/null || cd /; "#;
/// These wrappers keep the worker's payload argument from reaching the command.
const RUN: &str = r#"exec "$0" -c "$1""#;
const RUN_WITH_INPUT: &str =
    r#"set -- "$1" "$TASKBELL_INPUT"; unset TASKBELL_INPUT; printf %s "$2" | "$0" -c "$1""#;
/// The input is passed in a variable so that, as with cron, it does not show in `ps`.
const INPUT_VARIABLE: &str = "TASKBELL_INPUT";
/// Waits for background processes, which a worker would kill and cron would not.
const WAIT_FOR_BACKGROUND: &str = "trap wait EXIT; ";
/// Where one command ends and the next begins.
const SEPARATORS: [char; 7] = ['&', '|', ';', '(', ')', '{', '}'];

const SCRIPT_ENDINGS: [&str; 7] = [".sh", ".py", ".php", ".pl", ".rb", ".js", ".jar"];
/// Setup commands, which are skipped when choosing a name.
const PRELUDES: [&str; 9] =
    ["cd", "test", "[", "command", "export", ".", "source", "sleep", "umask"];
/// Programs that are common in crontabs, and are usually followed by a path or another program.
#[rustfmt::skip]
const PROGRAMS: [&str; 34] = [
    "bundle", "cat", "chmod", "chronic", "cp", "curl", "date", "docker", "du", "find", "gzip", "java",
    "logger", "logrotate", "ls", "mkdir", "mv", "node", "npm", "perl", "php", "python", "rm", "rsync",
    "ruby", "run-one", "run-parts", "scp", "tar", "test", "time", "touch", "wget", "zsh",
];
const MAX_NAME_CHARS: usize = 32;

pub struct Command<'a> {
    line: String,
    input: Option<String>,
    user: Option<&'a str>,
    variables: Variables<'a>,
}

impl<'a> Command<'a> {
    /// As in cron, the first `%` ends the command and starts its input, where each further `%` is a
    /// newline. `\%` is a literal percent sign.
    pub fn new(text: &str, user: Option<&'a str>, variables: &Variables<'a>) -> Self {
        let mut line = String::new();
        let mut input = None::<String>;
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            if c == '%' && input.is_none() {
                input = Some(String::new());
                continue;
            }
            let part = input.as_mut().unwrap_or(&mut line);
            match c {
                '%' => part.push('\n'),
                '\\' => match chars.next() {
                    Some('%') => part.push('%'),
                    other => part.extend(['\\'].into_iter().chain(other)),
                },
                _ => part.push(c),
            }
        }
        if let Some(input) =
            input.as_mut().filter(|input| !input.is_empty() && !input.ends_with('\n'))
        {
            input.push('\n');
        }
        Self { line, input, user, variables: variables.clone() }
    }

    pub fn has_input(&self) -> bool {
        self.input.is_some()
    }

    pub fn has_two_backslashes(&self) -> bool {
        self.line.contains(r"\\")
    }

    /// `&>` counts: it redirects in bash, but dash reads it as `&` and `>`.
    pub fn may_go_to_background(&self) -> bool {
        let others = ["&&", ">&", "<&", "|&"];
        others.iter().fold(self.outline(), |line, other| line.replace(other, " ")).contains('&')
    }

    /// Returns the line without its comment and quotes. Quoted or escaped spaces and separators
    /// become `/`.
    fn outline(&self) -> String {
        let mut outline = String::new();
        let mut quote = None;
        let mut chars = self.line.chars();
        let literal = |c: char| if c.is_whitespace() || SEPARATORS.contains(&c) { '/' } else { c };
        while let Some(c) = chars.next() {
            match (c, quote) {
                ('#', None) if outline.ends_with(char::is_whitespace) => break,
                ('\\', None | Some('"' | '`')) => outline.extend(chars.next().map(literal)),
                ('"' | '\'' | '`', None) => quote = Some(c),
                (_, Some(open)) if c == open => quote = None,
                (_, Some(_)) => outline.push(literal(c)),
                (_, None) => outline.push(c),
            }
        }
        outline
    }

    pub fn sets(&self, variable: &str) -> bool {
        self.variables.contains_key(variable)
    }

    /// The script's or program's name. The rest of the command may hold a password.
    pub fn program_name(&self) -> String {
        let outline = self.outline();
        let file = program(&outline).and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let stem = file.split('.').find(|part| !part.is_empty()).unwrap_or_default();
        let fit = stem.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c));
        let name = fit.take(MAX_NAME_CHARS).collect::<String>().to_lowercase();
        if name.is_empty() { "job".into() } else { name }
    }

    /// The program's name plus a digest of the command.
    pub fn name(&self) -> String {
        let input = self.input.as_deref().unwrap_or_default();
        let digest = digest(&[self.user.unwrap_or_default(), &self.line, input]);
        format!("{}-{digest:.8}", self.program_name())
    }

    /// The variables as text. Two lines with the same command need separate handlers if this
    /// differs.
    pub fn environment(&self) -> String {
        self.assignments().collect::<Vec<_>>().join("\n")
    }

    fn assignments(&self) -> impl Iterator<Item = String> {
        self.variables.iter().map(|(name, value)| format!("{name}={value}"))
    }

    pub fn handler(&self) -> Handler {
        let shell = self.variables.get("SHELL").copied().filter(|shell| !shell.is_empty());
        let run = [GO_HOME, if self.has_input() { RUN_WITH_INPUT } else { RUN }].concat();
        let wait = if self.may_go_to_background() { WAIT_FOR_BACKGROUND } else { "" };
        let line = [wait, &self.line].concat();
        let words = [SHELL, "-c", &run, shell.unwrap_or(SHELL), &line].map(str::to_owned);
        let input = self.input.as_ref().map(|input| format!("{INPUT_VARIABLE}={input}"));
        let user = self.user.map(str::to_owned);
        Handler::Command {
            command: words.into(),
            user,
            env: self.assignments().chain(input).collect(),
        }
    }
}

/// Whether `word` is a script's name or a well-known program's, with or without a version.
pub fn is_program(word: &str) -> bool {
    PROGRAMS.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        || SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn program(outline: &str) -> Option<&str> {
    let mut commands = outline.split(SEPARATORS).map(|command| {
        command.split_whitespace().filter(|word| !word.contains(['=', ':'])).collect::<Vec<_>>()
    });
    let words =
        commands.find(|words| words.first().is_some_and(|word| !PRELUDES.contains(word)))?;
    let is_script = |word: &&&str| SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending));
    words.iter().find(is_script).or(words.first()).copied()
}

//! `taskbell access`: generates configuration lines for accounts. It changes no file.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, bail};
use taskbell_core::name::{Name, check_segment};
use taskbell_core::text::strip_bom;

use super::exit::{Exit, invalid};
use super::print;
use super::terminal::eprint_line;
use crate::access::credentials;
use crate::config::{check_account_name, role};

const MIN_PASSWORD_CHARS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Each prints lines to paste into the server's configuration file. A \
    running server loads them within seconds.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Generate a console user. Asks for the password, or reads it from standard input
    User(Account),
    /// Generate a token for the API and the command line. It is shown once, on standard error
    Token(Account),
    /// Generate the key that signs users' cookies. All servers share it
    CookieSecret,
}

#[derive(clap::Args)]
struct Account {
    /// The account's name, as the audit trail will show it
    name: String,
    /// viewer, operator or admin. ROLE applies to every app, APP=ROLE to one. Can be repeated
    #[arg(long, value_name = "[APP=]ROLE", default_value = "viewer", value_delimiter = ',')]
    role: Vec<String>,
    // Catches a password given as an argument, which clap's own error would print.
    #[arg(hide = true)]
    stray: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::User(user) => {
            let heading = user.heading("users")?;
            let roles = user.roles()?;
            let hash = credentials::hash_password(&password()?)?;
            eprint_line(
                "Users also need a cookie_secret: `taskbell access cookie-secret` makes one.",
            );
            print(&format!("\n{heading}\npassword_hash = \"{hash}\"\n{roles}"))
        }
        Command::Token(account) => {
            let heading = account.heading("tokens")?;
            let roles = account.roles()?;
            let token = credentials::new_token();
            eprint_line("Keep this token, as the configuration holds only its hash:");
            eprint_line(&token);
            print(&format!("\n{heading}\nhash = \"{}\"\n{roles}", credentials::hash_token(&token)))
        }
        Command::CookieSecret => {
            eprint_line("This line goes above the first [heading], on every server.");
            print(&format!("cookie_secret = \"{}\"", credentials::random_secret()))
        }
    }
}

impl Account {
    fn heading(&self, group: &str) -> Result<String> {
        if !self.stray.is_empty() {
            bail!(Exit::Invalid.because("give one name, and each role after --role"));
        }
        let name = Name::fold(&self.name).to_string();
        check_account_name(&name).map_err(invalid("NAME"))?;
        // A JSON string without control characters is also a valid TOML string.
        let key = if check_segment(&name).is_ok() { name } else { serde_json::to_string(&name)? };
        Ok(format!("[{group}.{key}]"))
    }

    fn roles(&self) -> Result<String> {
        let mut roles = BTreeMap::new();
        for text in &self.role {
            let (app, word) = match text.split_once('=') {
                Some((app, word)) => (Some(Name::fold(app).to_string()), word),
                None => (None, text.as_str()),
            };
            app.as_deref().map_or(Ok(()), check_segment).map_err(invalid("--role"))?;
            let role = role(word.trim()).map_err(invalid("--role"))?.as_str();
            if roles.insert(app, role).is_some() {
                bail!(invalid("--role")(format!("{text:?} is a second role in the same apps")));
            }
        }
        let lines = roles.into_iter().map(|(app, role)| match app {
            Some(app) => format!("roles.{app} = \"{role}\""),
            None => format!("role = \"{role}\""),
        });
        Ok(lines.collect::<Vec<_>>().join("\n"))
    }
}

fn password() -> Result<String> {
    let refuse = invalid::<String>("the password");
    let password = if stdin().is_terminal() {
        let ask = |prompt| rpassword::prompt_password(prompt).context("cannot read the password");
        let password = ask("Password: ")?;
        if ask("Again: ")? != password {
            bail!(refuse("was not typed the same twice".into()));
        }
        password
    } else {
        let text = std::io::read_to_string(stdin()).context("cannot read the password")?;
        strip_bom(&text).trim_end_matches(['\r', '\n']).to_owned()
    };
    if password.chars().count() < MIN_PASSWORD_CHARS || password.contains(char::is_control) {
        bail!(refuse(format!("must be one line of {MIN_PASSWORD_CHARS} characters or more")));
    }
    Ok(password)
}

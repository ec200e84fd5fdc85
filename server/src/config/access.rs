//! Users, API tokens, single sign-on and their roles.

mod sso;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use taskbell_core::secret::Secret;
use taskbell_core::word::Word;

use super::section::Section;
use super::values::flag;
use crate::access::sso::Sso;
use crate::access::{Role, Roles, credentials};

const MIN_COOKIE_SECRET: usize = 32;
const MIN_SHARED_TOKEN: usize = 16;
const MAX_NAME_CHARS: usize = 100;
/// Distinguishes a token from a user of the same name, here and in the audit trail.
pub const TOKEN_PREFIX: &str = "token:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// Keyed by the name that appears in the audit trail.
    pub accounts: BTreeMap<String, Account>,
    pub sso: Option<Sso>,
    pub cookie_secret: Option<Secret>,
    /// Whether to take the client's address from the last `X-Forwarded-For` entry.
    pub behind_proxy: bool,
    /// Whether a token in a link can sign a browser in. Only `taskbell dev` enables this.
    pub allow_token_links: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    /// The hash of the password or token.
    pub hash: Secret,
    pub roles: Roles,
}

impl Access {
    pub(super) fn read(top: &mut Section, public_url: Option<&str>) -> Result<Self> {
        let mut accounts = BTreeMap::new();
        for (name, user) in top.sections("users")? {
            let account =
                Account::read(&name, user, "password_hash", credentials::parse_password_hash)?;
            accounts.insert(name, account);
        }
        let sso = top.section("sso")?.map(|it| sso::read(it, public_url)).transpose()?;
        let cookie_secret = top.secret("cookie_secret", cookie_secret)?;
        if cookie_secret.is_none() && (!accounts.is_empty() || sso.is_some()) {
            bail!(
                "cookie_secret is missing, and users cannot sign in without it; \
                 `taskbell access cookie-secret` makes one"
            );
        }
        for (name, token) in top.sections("tokens")? {
            let account = Account::read(&name, token, "hash", credentials::parse_token_hash)?;
            if let Some((duplicate, _)) = accounts.iter().find(|(_, it)| it.hash == account.hash) {
                bail!("tokens.{name}: {duplicate} has the same hash; give each a token of its own");
            }
            accounts.insert(format!("{TOKEN_PREFIX}{name}"), account);
        }
        let behind_proxy = top.parse("behind_proxy", flag)?.unwrap_or(false);
        Ok(Self { accounts, sso, cookie_secret, behind_proxy, allow_token_links: false })
    }

    /// Whether there is no way to sign in or to call the API.
    pub fn is_closed(&self) -> bool {
        self.accounts.is_empty() && self.sso.is_none()
    }

    pub fn users(&self) -> impl Iterator<Item = (&String, &Account)> {
        self.accounts.iter().filter(|(name, _)| !name.starts_with(TOKEN_PREFIX))
    }

    pub fn tokens(&self) -> impl Iterator<Item = (&String, &Account)> {
        self.accounts.iter().filter(|(name, _)| name.starts_with(TOKEN_PREFIX))
    }
}

impl Account {
    fn read(
        name: &str,
        mut section: Section,
        hash_key: &'static str,
        read_hash: fn(&str) -> Result<Secret, String>,
    ) -> Result<Self> {
        check_account_name(name).map_err(|cause| section.error(cause))?;
        let hash = section.secret(hash_key, read_hash)?;
        let roles = read_roles(&mut section)?;
        section.finish()?;
        let hash = hash.ok_or_else(|| section.error(format!("{hash_key} is missing")))?;
        require_role(&section, &roles)?;
        Ok(Self { hash, roles })
    }
}

fn read_roles(section: &mut Section) -> Result<Roles> {
    let elsewhere = section.parse("role", role)?;
    Ok(Roles { elsewhere, by_app: section.table("roles", role)?.into_iter().collect() })
}

fn require_role(section: &Section, roles: &Roles) -> Result<()> {
    if roles.is_empty() {
        let advice = r#"give it role = "viewer" for every app, or roles = { shop = "admin" }"#;
        return Err(anyhow!("{}; {advice}", section.error("it has no role")));
    }
    Ok(())
}

pub fn check_account_name(name: &str) -> Result<(), String> {
    let is_invalid = name.contains(|c: char| c == ':' || c.is_control());
    match is_invalid || !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        true => Err(format!("a name has 1 to {MAX_NAME_CHARS} characters, and no colon")),
        false => Ok(()),
    }
}

pub fn role(text: &str) -> Result<Role, String> {
    Role::from_word(&text.to_lowercase())
        .ok_or_else(|| format!("{text:?} is not viewer, operator or admin"))
}

pub fn shared_token(text: &str) -> Result<Secret, String> {
    match text.chars().count() >= MIN_SHARED_TOKEN {
        true => Ok(text.into()),
        false => Err(format!(
            "needs {MIN_SHARED_TOKEN} characters or more; `openssl rand -hex 32` makes one"
        )),
    }
}

fn cookie_secret(text: &str) -> Result<Secret, String> {
    match text.len() >= MIN_COOKIE_SECRET {
        true => Ok(text.into()),
        false => Err(format!(
            "needs {MIN_COOKIE_SECRET} characters or more; `taskbell access cookie-secret` makes one"
        )),
    }
}

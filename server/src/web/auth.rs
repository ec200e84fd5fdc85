//! Authentication: finds out who made a request. The admin service decides what they may do.

mod app_access;
pub(super) mod cookies;
pub mod credentials;
mod password_check;
mod throttle;

pub(super) use self::app_access::AsAdmin;
pub(super) use self::password_check::{Client, PasswordChecker, SignInError};
use crate::admin::roles::Roles;
use crate::config::{Access, Account};

/// An authenticated user or API token.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The name that the audit trail records.
    pub actor: String,
    pub roles: Roles,
}

impl Caller {
    fn from_account(name: &str, account: &Account) -> Self {
        Self { actor: name.to_owned(), roles: account.roles.clone() }
    }

    /// Finds the account that has this API token.
    pub(super) fn with_token(token: &str, access: &Access) -> Option<Self> {
        // Only hashes are compared, so the time that this takes reveals nothing about a token.
        let hash = credentials::hash_token(token.trim());
        let (name, account) = access.tokens().find(|(_, account)| account.hash.expose() == hash)?;
        Some(Self::from_account(name, account))
    }
}

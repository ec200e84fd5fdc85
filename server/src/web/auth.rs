//! Authentication: finds out who made a request. The admin service decides what they may do.

mod app_access;
pub(crate) mod cookies;
mod network_queues;
mod password_check;
mod person;
mod sso;
mod throttle;

pub(super) use self::app_access::AsAdmin;
pub(super) use self::password_check::{Client, PasswordChecker, SignInError};
pub(super) use self::sso::{PendingSignIn, SsoError, SsoFlow};
use crate::access::Caller;
use crate::config::{Access, Account};

impl Caller {
    fn from_account(name: &str, account: &Account) -> Self {
        Self { actor: name.to_owned(), roles: account.roles.clone() }
    }

    /// Finds the account that has this API token.
    pub(super) fn with_token(token: &str, access: &Access) -> Option<Self> {
        // Only hashes are compared, so the time that this takes reveals nothing about a token.
        let hash = crate::access::credentials::hash_token(token.trim());
        let (name, account) = access.tokens().find(|(_, account)| account.hash.expose() == hash)?;
        Some(Self::from_account(name, account))
    }
}

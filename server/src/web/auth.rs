//! Finding out who is asking. What they may do is the desk's business.

pub mod credentials;
mod password_check;
mod throttle;

pub use self::password_check::{Client, Denial, Doorman};
use crate::admin::roles::Roles;
use crate::config::{Access, Account};

#[derive(Clone, Debug)]
pub struct Caller {
    /// As the audit trail names them.
    pub actor: String,
    pub roles: Roles,
}

impl Caller {
    pub fn of((name, account): (&String, &Account)) -> Self {
        Self { actor: name.clone(), roles: account.roles.clone() }
    }

    pub fn with_token(token: &str, access: &Access) -> Option<Self> {
        // Hashes are compared, so how long that takes says nothing of a token.
        let hash = credentials::hash_token(token.trim());
        access.tokens().find(|(_, account)| account.hash.expose() == hash).map(Self::of)
    }
}

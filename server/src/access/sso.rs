//! Single sign-on with OpenID Connect: its settings, and the roles that they give a person.

mod error;
mod http;
mod identity;
mod provider;

use std::collections::BTreeMap;

use taskbell_core::secret::Secret;

pub use self::error::ProviderError;
pub use self::http::is_secure;
pub use self::identity::Identity;
pub use self::provider::{Authorization, DISCOVERY_PATH, Provider};
use super::Roles;

pub const START_PATH: &str = "/login/sso";
pub const CALLBACK_PATH: &str = "/login/sso/callback";

#[derive(Clone, Debug, PartialEq)]
pub struct Sso {
    /// Has no trailing `/`, even if the provider's own spelling has.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Secret,
    /// `None` leaves the choice to the provider's discovery document.
    pub client_auth: Option<ClientAuth>,
    /// Requested beside `openid`.
    pub scopes: Vec<String>,
    pub groups_claim: String,
    pub name_claim: Option<String>,
    /// By the group's name, exactly as the provider sends it.
    pub groups: BTreeMap<String, Roles>,
    /// Both are under `public_url`. So a sign-in's cookie is set for the host to which the provider
    /// redirects, by whatever name the browser has reached the server.
    pub start_url: String,
    pub redirect_url: String,
}

/// How the client secret is sent to the token endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    Basic,
    Post,
}

impl Sso {
    /// The claims that may name a person, in order of preference.
    pub fn name_claims(&self) -> Vec<&str> {
        match &self.name_claim {
            Some(claim) => vec![claim],
            None => vec!["preferred_username", "email", "sub"],
        }
    }

    /// The highest role in each app, among the groups that `is_member` accepts.
    pub fn roles(&self, is_member: impl Fn(&str) -> bool) -> Roles {
        let groups = self.groups.iter().filter(|(name, _)| is_member(name));
        groups.fold(Roles::default(), |all, (_, roles)| all.highest(roles))
    }
}

#[cfg(test)]
impl Sso {
    pub fn sample(groups: impl IntoIterator<Item = (String, Roles)>) -> Self {
        Self {
            issuer: "https://id.example.com".into(),
            client_id: "taskbell".into(),
            client_secret: "hunter2+/=".into(),
            client_auth: None,
            scopes: Vec::new(),
            groups_claim: "groups".into(),
            name_claim: None,
            groups: groups.into_iter().collect(),
            start_url: String::new(),
            redirect_url: String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Role::{Admin, Operator, Viewer};

    #[test]
    fn a_person_gets_the_highest_role_of_their_groups_in_each_app() {
        let ops = Roles { elsewhere: Some(Operator), by_app: [("bank".into(), Viewer)].into() };
        let by_app = [("shop".into(), Admin), ("blog".into(), Viewer)].into();
        let sso =
            Sso::sample([("ops".into(), ops), ("shop".into(), Roles { elsewhere: None, by_app })]);
        let roles_of = |groups: &[&str]| {
            let roles = sso.roles(|group| groups.contains(&group));
            ["shop", "blog", "bank", "other"].map(|app| roles.in_app(app))
        };
        assert_eq!(roles_of(&["ops", "shop"]), [Admin, Operator, Viewer, Operator].map(Some));
        assert_eq!(roles_of(&["shop"]), [Some(Admin), Some(Viewer), None, None]);
        assert_eq!(roles_of(&["Ops", "other"]), [None; 4]);
    }
}

//! What a session cookie holds of a person from single sign-on. It has their groups instead of their
//! roles, so that an edit of `[sso.groups]` applies at once.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use taskbell_core::name::digest;

use crate::access::Roles;
use crate::access::sso::{Identity, Sso};
use crate::config::Access;
use crate::paths::percent_encode;

/// Each group is stored as a 48-bit digest, in base64.
const GROUP_CHARS: usize = 8;
/// The room for the name and the groups. By default, nginx refuses a response whose headers together
/// exceed 4 KB.
const MAX_BYTES: usize = 2500;

pub(super) struct Person {
    pub actor: String,
    pub groups: String,
}

impl Person {
    /// If not all groups fit, those that give the person's roles now are kept.
    pub fn new(identity: &Identity, sso: &Sso, access: &Access) -> Self {
        let actor = identity.actor();
        let mut roles = Roles::default();
        let (mut deciding, mut with_role, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for group in &identity.groups {
            match sso.groups.get(group).map(|own| roles.highest(own)) {
                Some(higher) if higher != roles => {
                    roles = higher;
                    deciding.push(group);
                }
                Some(_) => with_role.push(group),
                None => others.push(group),
            }
        }
        let mut groups = [deciding, with_role, others].concat();
        groups.truncate(MAX_BYTES.saturating_sub(percent_encode(&actor).len()) / GROUP_CHARS);
        Self { actor, groups: groups.into_iter().map(|it| group_digest(it, access)).collect() }
    }

    pub fn from_cookie(actor: &str, groups: &str) -> Self {
        Self { actor: actor.to_owned(), groups: groups.to_owned() }
    }

    pub fn roles(&self, sso: &Sso, access: &Access) -> Roles {
        let groups: HashSet<_> = self.groups.as_bytes().chunks(GROUP_CHARS).collect();
        sso.roles(|group| groups.contains(group_digest(group, access).as_bytes()))
    }

    /// Changes with every setting of `[sso]` but its groups.
    pub fn seal(&self, sso: &Sso, access: &Access) -> String {
        digest(&[
            "sso session",
            cookie_secret(access),
            &self.actor,
            &self.groups,
            &sso.issuer,
            &sso.client_id,
            sso.client_secret.expose(),
            &format!("{:?}", sso.client_auth),
            &sso.scopes.join(" "),
            &sso.groups_claim,
            &sso.name_claims().join(" "),
        ])
    }
}

/// The digest is keyed, so that someone who can create groups cannot search for a name that collides
/// with another.
fn group_digest(group: &str, access: &Access) -> String {
    let hash = Sha256::digest(digest(&["sso group", cookie_secret(access), group]));
    URL_SAFE_NO_PAD.encode(&hash[..GROUP_CHARS * 3 / 4])
}

fn cookie_secret(access: &Access) -> &str {
    access.cookie_secret.as_ref().map_or("", |secret| secret.expose())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Role;

    fn member_of(groups: usize, name: &str) -> Identity {
        let groups = (0..groups).map(|index| format!("CN=Team {index:04},OU=Groups")).collect();
        Identity { subject: String::new(), name: name.into(), groups }
    }

    #[test]
    fn any_of_300_groups_can_be_given_a_role_later() {
        let (identity, access) = (member_of(300, "ann@example.com"), Access::default());
        let person = Person::new(&identity, &Sso::sample([]), &access);
        let roles_with = |group: &str| {
            person.roles(&Sso::sample([(group.into(), Roles::everywhere(Role::Admin))]), &access)
        };
        assert!(identity.groups.iter().all(|group| !roles_with(group).is_empty()));
        assert!(roles_with("CN=Team 0300,OU=Groups").is_empty());
    }

    #[test]
    fn with_too_many_groups_the_roles_are_still_right() {
        let (identity, access) = (member_of(2000, &"😀".repeat(200)), Access::default());
        let viewer = |group: &String| (group.clone(), Roles::everywhere(Role::Viewer));
        let mut sso = Sso::sample(identity.groups.iter().skip(1000).map(viewer));
        sso.groups.last_entry().unwrap().insert(Roles::everywhere(Role::Admin));
        let person = Person::new(&identity, &sso, &access);
        assert_eq!(person.roles(&sso, &access), Roles::everywhere(Role::Admin));
        assert!(percent_encode(&person.actor).len() + person.groups.len() <= MAX_BYTES);
    }
}

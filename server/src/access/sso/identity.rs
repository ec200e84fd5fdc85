//! Reads a person's name and groups from a provider's claims.

use std::collections::BTreeSet;

use serde_json::Value;
use taskbell_core::limits::truncate;
use taskbell_core::name::digest;

use super::{ProviderError, Sso};

/// Distinguishes a person from a token, and from a user, whose name has no colon.
const ACTOR_PREFIX: &str = "sso:";
/// The width of `TaskAudit.actor`.
const ACTOR_CHARS: usize = 128;
const DIGEST_CHARS: usize = 16;

/// A person whom the provider has authenticated.
#[derive(Debug)]
pub struct Identity {
    /// The provider's permanent id for the person.
    pub subject: String,
    pub name: String,
    pub groups: BTreeSet<String>,
}

impl Identity {
    /// Whether these claims have the groups and the preferred name.
    pub(super) fn is_complete(sso: &Sso, claims: &Value) -> bool {
        find(claims, &sso.groups_claim).is_some() && name(claims, sso.name_claims()[0]).is_some()
    }

    /// Takes each claim from the first of `sources` that has it.
    pub(super) fn of(sso: &Sso, sources: &[Value]) -> Result<Self, ProviderError> {
        let named_by = |claim: &str| sources.iter().find_map(|claims| name(claims, claim));
        let names = sso.name_claims();
        let name = names.iter().copied().find_map(named_by);
        let groups = match sources.iter().find_map(|claims| find(claims, &sso.groups_claim)) {
            Some(Value::Array(items)) => items.iter().filter_map(text).collect(),
            one => one.and_then(text).into_iter().collect(),
        };
        Ok(Self {
            subject: named_by("sub").unwrap_or_default(),
            name: name.ok_or_else(|| ProviderError::NoName(names[0].to_owned()))?,
            groups,
        })
    }

    /// The name for the audit trail. A name that has to be changed ends in a digest of the original, so
    /// that it cannot become another person's.
    pub fn actor(&self) -> String {
        let is_invisible = |c: char| {
            c.is_control()
                || matches!(c, '\u{200B}'..='\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2060}'..='\u{2069}' | '\u{FEFF}')
        };
        let actor = format!("{ACTOR_PREFIX}{}", self.name);
        let visible = actor.replace(is_invisible, "");
        if truncate(visible.trim(), ACTOR_CHARS) == actor {
            return actor;
        }
        let start = truncate(&visible, ACTOR_CHARS - 1 - DIGEST_CHARS);
        format!("{start}~{}", &digest(&[&self.name])[..DIGEST_CHARS])
    }
}

fn name(claims: &Value, claim: &str) -> Option<String> {
    // Some providers let anyone type another person's address.
    let is_unverified =
        matches!(&claims["email_verified"], flag if flag == false || flag == "false");
    let name = find(claims, claim).and_then(text)?;
    (!(name.trim().is_empty() || (claim == "email" && is_unverified))).then_some(name)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Follows a path such as `realm_access.roles`. A dot may also be part of a key, as in
/// `https://example.com/groups`.
fn find<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    let nested = |(dot, _)| find(claims.get(&path[..dot])?, &path[dot + 1..]);
    let whole = claims.get(path).filter(|value| !value.is_null());
    whole.or_else(|| path.match_indices('.').find_map(nested))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_are_a_list_or_one_string_at_any_depth() {
        let claims = json!({
            "sub": "1",
            "groups": "CN=Ops,OU=IT",
            "realm_access": {"roles": ["a", 7, null]},
            "resource_access": {"bell.prod": {"roles": ["b"]}},
            "https://example.com/groups": ["c"],
        });
        for (claim, expected) in [
            ("groups", &["CN=Ops,OU=IT"][..]),
            ("realm_access.roles", &["7", "a"]),
            ("resource_access.bell.prod.roles", &["b"]),
            ("https://example.com/groups", &["c"]),
            ("realm_access", &[]),
            ("roles", &[]),
        ] {
            let sso = Sso { groups_claim: claim.into(), ..Sso::sample([]) };
            let groups = Identity::of(&sso, std::slice::from_ref(&claims)).unwrap().groups;
            assert_eq!(Vec::from_iter(groups), expected, "{claim}");
        }
    }

    #[test]
    fn the_name_is_the_first_claim_that_can_be_trusted() {
        let mut sso = Sso::sample([]);
        let token = json!({"sub": "1", "email": "ann@x", "preferred_username": " "});
        let name = |sso: &Sso, sources: &[Value]| Identity::of(sso, sources).map(|it| it.name);
        assert_eq!(
            name(&sso, &[token.clone(), json!({"preferred_username": "ann"})]).unwrap(),
            "ann"
        );
        assert_eq!(name(&sso, &[token.clone(), json!({})]).unwrap(), "ann@x");
        let unverified = json!({"sub": "1", "email": "ann@x", "email_verified": false});
        assert_eq!(name(&sso, &[unverified]).unwrap(), "1");
        sso.name_claim = Some("upn".into());
        assert!(name(&sso, &[token]).unwrap_err().to_string().contains("sso.name_claim"));
    }

    #[test]
    fn different_names_are_different_actors_that_fit_the_column() {
        let long = "张".repeat(200);
        let names =
            ["ann", "ann ", "a\u{202E}nn", "ann\n", &format!("{long}a"), &format!("{long}b")];
        let actors = names.map(|name| {
            Identity { subject: String::new(), name: name.into(), groups: BTreeSet::new() }.actor()
        });
        assert_eq!(actors[0], "sso:ann");
        assert_eq!(BTreeSet::from_iter(&actors).len(), names.len());
        for actor in actors {
            assert!(actor.chars().count() <= ACTOR_CHARS && !actor.contains(['\n', '\u{202E}']));
        }
    }
}

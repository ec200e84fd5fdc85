//! Decides which profiles and documents are active.

use super::{Document, Properties, path};

const MAX_PROFILES: usize = 100;

/// Returns `chosen`, or else the profiles that the documents activate, plus the profiles they
/// include.
pub fn active_profiles(documents: &[Document], chosen: &[String]) -> Result<Vec<String>, String> {
    let mut base = Properties::default();
    let platform = platform(documents);
    let plain = documents.iter().map(Properties::of_one);
    let plain = Vec::from_iter(
        plain.filter(|document| condition(document).is_empty() && is_for(document, &platform)),
    );
    plain.iter().for_each(|own| base.merge(own));
    // Unlike other lists, the includes of all documents are combined.
    let included = plain.iter().flat_map(|own| base.list_in(own, "spring.profiles.include"));
    let own = [chosen.to_vec(), base.list("spring.profiles.active")];
    let defaults = [base.list("spring.profiles.default"), vec!["default".into()]];
    let active =
        own.into_iter().chain(defaults).find(|names| !names.is_empty()).unwrap_or_default();
    let mut pending: Vec<_> = included.chain(active).collect();
    pending.reverse();

    let mut profiles = Vec::new();
    while let Some(profile) = pending.pop() {
        if profile.contains(['$', '@', '/']) {
            return Err(format!("the profile {profile:?} is not filled in; pass --profile"));
        } else if profiles.len() == MAX_PROFILES {
            return Err(format!("more than {MAX_PROFILES} profiles are active"));
        } else if !profiles.contains(&profile) {
            pending
                .extend(base.list(&format!("spring.profiles.group.{profile}")).into_iter().rev());
            profiles.push(profile);
        }
    }
    Ok(profiles)
}

/// The cloud platform, if a property sets it. Otherwise Spring detects it from the environment.
pub(super) fn platform(documents: &[Document]) -> Option<String> {
    let named = |document| Properties::of_one(document).list("spring.main.cloud-platform").pop();
    documents.iter().rev().find_map(named)
}

pub(super) fn is_for(document: &Properties, platform: &Option<String>) -> bool {
    let wanted = document.list("spring.config.activate.on-cloud-platform").pop();
    wanted.is_none_or(|wanted| path(&wanted) == path(platform.as_deref().unwrap_or("none")))
}

/// The profile expressions, any one of which activates the document. `spring.profiles` is the older
/// key.
pub(super) fn condition(document: &Properties) -> Vec<String> {
    ["spring.config.activate.on-profile", "spring.profiles"].map(|key| document.list(key)).concat()
}

pub(super) fn holds(document: &Properties, profiles: &[String]) -> Result<bool, String> {
    let is_active = |name: &str| profiles.iter().any(|profile| profile == name.trim());
    let term =
        |term: &str| term.trim().strip_prefix('!').map_or(is_active(term), |name| !is_active(name));
    let expression = condition(document).join("|");
    if expression.contains('(') {
        return Err(format!("the profiles {expression:?} have brackets; write them without"));
    }
    Ok(expression.is_empty() || expression.split('|').any(|all| all.split('&').all(term)))
}

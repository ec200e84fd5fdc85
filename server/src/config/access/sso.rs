//! Reads `[sso]` and its groups.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use taskbell_core::secret::Secret;
use url::Url;

use super::{read_roles, require_role};
use crate::access::Roles;
use crate::access::sso::{CALLBACK_PATH, ClientAuth, DISCOVERY_PATH, START_PATH, Sso, is_secure};
use crate::config::section::Section;

const DEFAULT_SCOPES: [&str; 2] = ["profile", "email"];

pub fn read(mut section: Section, public_url: Option<&str>) -> Result<Sso> {
    let issuer = section.parse("issuer", issuer)?;
    let client_id = section.parse("client_id", text)?;
    let client_secret = section.secret("client_secret", |text| Ok(Secret::from(text)))?;
    let client_auth = section.parse("client_auth", client_auth)?;
    let scopes = section.list("scopes", text)?;
    let groups_claim = section.parse("groups_claim", text)?;
    let name_claim = section.parse("name_claim", text)?;
    let groups = groups(&mut section)?;
    section.finish()?;
    let missing = |key: &str| section.error(format!("{key} is missing"));
    let issuer = issuer.ok_or_else(|| missing("issuer"))?;
    let client_id = client_id.ok_or_else(|| missing("client_id"))?;
    let client_secret = client_secret.ok_or_else(|| missing("client_secret"))?;
    let public_url = public_url.ok_or_else(|| {
        section
            .error("needs the general setting public_url, to which the provider sends people back")
    })?;
    Ok(Sso {
        issuer,
        client_id,
        client_secret,
        client_auth,
        scopes: with_default_scopes(&scopes.unwrap_or_default()),
        groups_claim: groups_claim.unwrap_or_else(|| "groups".into()),
        name_claim,
        groups,
        start_url: format!("{public_url}{START_PATH}"),
        redirect_url: format!("{public_url}{CALLBACK_PATH}"),
    })
}

/// A group is named by its heading, or by `name`, since a variable's name cannot spell most groups.
fn groups(sso: &mut Section) -> Result<BTreeMap<String, Roles>> {
    let mut groups = BTreeMap::new();
    for (heading, mut group) in sso.sections("groups")? {
        let name = group.parse("name", text)?.unwrap_or_else(|| heading.trim().to_owned());
        let roles = read_roles(&mut group)?;
        group.finish().map_err(|error| {
            anyhow!(
                r#"{error}; a name with a dot needs quotes, as in [sso.groups."team.payments"]"#
            )
        })?;
        require_role(&group, &roles)?;
        if name.is_empty() {
            return Err(group.error("its name is blank"));
        }
        if groups.insert(name.clone(), roles).is_some() {
            return Err(group.error(format!("the group {name:?} is given twice")));
        }
    }
    Ok(groups)
}

/// Providers' manuals list scopes with spaces between them, and with `openid`, which is always sent.
fn with_default_scopes(extra: &[String]) -> Vec<String> {
    let mut scopes = DEFAULT_SCOPES.map(str::to_owned).to_vec();
    for scope in extra.iter().flat_map(|item| item.split_whitespace()) {
        if scope != "openid" && !scopes.iter().any(|known| known == scope) {
            scopes.push(scope.to_owned());
        }
    }
    scopes
}

fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// Also takes the address of the discovery document, which is what providers' consoles show.
fn issuer(text: &str) -> Result<String, String> {
    let url = Url::parse(text).ok().filter(is_secure);
    let url =
        url.ok_or("must be a URL that starts with https://; http:// is only for localhost")?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    if has_login || url.query().is_some() || url.fragment().is_some() {
        return Err("takes no login, `?` or `#`".into());
    }
    let issuer = url.as_str().trim_end_matches('/').trim_end_matches(DISCOVERY_PATH);
    Ok(issuer.trim_end_matches('/').to_owned())
}

fn client_auth(text: &str) -> Result<ClientAuth, String> {
    match text.to_lowercase().trim_start_matches("client_secret_") {
        "basic" => Ok(ClientAuth::Basic),
        "post" => Ok(ClientAuth::Post),
        // The text is left out, since it may be the secret.
        _ => Err("is not basic or post".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Role;
    use crate::config::Config;

    const SAMPLE: &str = "
        public_url = 'https://ops.example.com/taskbell/'
        cookie_secret = '0123456789-0123456789-0123456789'
        [sso]
        issuer = 'https://ID.example.com/realms/Main/.well-known/openid-configuration'
        client_id = 'taskbell'
        client_secret = 'hunter2'
    ";

    fn load(text: &str, variables: &[(&str, &str)]) -> Result<Sso, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("taskbell.toml");
        std::fs::write(&path, text).unwrap();
        std::fs::write(folder.path().join("secret"), "\u{feff}from a file\r\n").unwrap();
        let variables = variables.iter().map(|(name, it)| (name.to_string(), it.to_string()));
        let config = Config::load_with(Some(&path), variables.collect());
        config.map(|it| it.access.sso.unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn groups_keep_their_exact_names() {
        let names =
            ["/ops/admins", "CN=Ops,OU=IT", "Ops", "ops", "team.payments", "team_payments", "运维"];
        let groups = names.map(|name| format!("[sso.groups.'{name}']\nRoles.Shop = 'Viewer'\n"));
        let sso = load(&format!("{SAMPLE}{}", groups.concat()), &[]).unwrap();
        assert_eq!(Vec::from_iter(sso.groups.keys()), names);
        assert!(sso.groups.values().all(|roles| roles.in_app("shop") == Some(Role::Viewer)));
        assert_eq!(sso.issuer, "https://id.example.com/realms/Main");
        assert_eq!(sso.redirect_url, "https://ops.example.com/taskbell/login/sso/callback");
        assert!(!format!("{sso:?}").contains("hunter2"));
    }

    #[test]
    fn variables_override_the_file_and_add_groups() {
        let variables = [
            ("TASKBELL_SSO__CLIENT_SECRET_FILE", "secret"),
            ("TASKBELL_SSO__SCOPES", "openid profile groups, roles"),
            ("TASKBELL_SSO__GROUPS__TEAM_PAY__ROLE", "operator"),
            ("TASKBELL_SSO__GROUPS__A__NAME", "/Ops/Admins"),
            ("TASKBELL_SSO__GROUPS__A__ROLE", "admin"),
        ];
        let sso = load(&format!("{SAMPLE}groups.'Team.Pay'.role = 'viewer'"), &variables).unwrap();
        assert_eq!(sso.client_secret.expose(), "from a file");
        assert_eq!(sso.scopes, ["profile", "email", "groups", "roles"]);
        let roles =
            sso.groups.iter().map(|(name, roles)| (name.as_str(), roles.elsewhere.unwrap()));
        assert_eq!(
            Vec::from_iter(roles),
            [("/Ops/Admins", Role::Admin), ("Team.Pay", Role::Operator)]
        );
    }

    #[test]
    fn a_wrong_setting_is_named_and_no_secret_is_shown() {
        let with = |line: &str| format!("{SAMPLE}{line}");
        let without = |key: &str| SAMPLE.replace(key, "#");
        for (text, expected) in [
            (without("issuer"), "sso: issuer is missing"),
            (without("client_secret"), "sso: client_secret is missing"),
            (without("public_url"), "sso: needs the general setting public_url"),
            (without("cookie_secret"), "cookie_secret is missing"),
            (SAMPLE.replace("https://ID", "http://ID"), "sso.issuer: must be a URL"),
            (SAMPLE.replace("//ID", "//u:hunter2@ID"), "sso.issuer: takes no login"),
            (SAMPLE.replace("com/taskbell", "com//taskbell"), "public_url: its path takes no"),
            (with("client_auth = 'hunter2'"), "sso.client_auth: is not"),
            (with("role = 'admin'"), "sso.role: unknown setting"),
            (with("groups.ops = 'admin'"), "under a heading [sso.groups.NAME]"),
            (with("[sso.groups.ops]"), "sso.groups.ops: it has no role"),
            (with("groups.team.pay.role = 'admin'"), "a name with a dot needs quotes"),
            (with("groups.a = { name = 'b', role = 'admin' }\ngroups.b.role = 'viewer'"), "twice"),
        ] {
            let error = load(&text, &[]).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}

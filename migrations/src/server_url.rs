//! The checks that MySQL's and PostgreSQL's URLs share. An error quotes at most a parameter's name,
//! because a mistyped URL can have its password anywhere.

use url::Url;

use crate::zone::zone_in_url;

pub struct UrlForm {
    pub scheme: &'static str,
    pub port: u16,
    /// The drivers ignore unknown parameters, so without this list `useSSL=true` would silently not
    /// require TLS.
    pub parameters: &'static str,
    pub is_other_spelling: fn(&str) -> bool,
    /// What to do instead of using one of JDBC's parameters.
    pub jdbc_advice: fn(&str) -> Option<&'static str>,
}

impl UrlForm {
    /// Parses the part of a URL that follows its scheme and the colon.
    pub fn parse(&self, rest: &str) -> Result<Url, String> {
        let Self { scheme, port, parameters, .. } = self;
        let expected = format!(
            "expected {scheme}://user:password@host:{port}/database, with any / ? # or @ in the \
             password written as %2F %3F %23 or %40"
        );
        let url = Url::parse(&format!("{scheme}:{rest}"))
            .map_err(|error| format!("{error}; {expected}"))?;
        if !url.has_host() || url.fragment().is_some() || url.path().contains('@') {
            return Err(expected);
        }
        if url.path().trim_matches('/').is_empty() {
            return Err(format!("names no database; {expected}"));
        }
        let is_known = |key: &str| {
            parameters.split(", ").any(|name| name == key) || (self.is_other_spelling)(key)
        };
        let unknown = url.query_pairs().filter(|(key, _)| !is_known(key));
        let unknown: Vec<_> =
            unknown.map(|(key, value)| self.describe_unknown(&key, &value, &url)).collect();
        if !unknown.is_empty() {
            let unknown = unknown.join(", ");
            return Err(format!(
                "has an unknown parameter after the ?: {unknown}; expected one of {parameters}"
            ));
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_+-:".contains(c);
        if zone_in_url(url.as_str())
            .is_some_and(|zone| zone.is_empty() || !zone.chars().all(is_plain))
        {
            return Err(
                "timezone must be an offset such as +08:00, or a name such as Asia/Tokyo".into()
            );
        }
        Ok(url)
    }

    /// Describes an unknown parameter for an error message, with advice if it is one of JDBC's. The
    /// name is withheld if it may be part of a password.
    fn describe_unknown(&self, key: &str, value: &str, url: &Url) -> String {
        // If a password contains `?`, the rest of it, up to the `@`, ends up in the query.
        let query_has_at_sign = url.query().is_some_and(|query| query.contains('@'));
        // If a password is given as a parameter and contains `&`, the rest of it looks like more
        // parameters.
        let has_secret = url.query_pairs().any(|(key, value)| {
            let pair = format!("{key}={value}").to_lowercase();
            ["pass", "pw", "secret", "token"].iter().any(|word| pair.contains(word))
        });
        let is_name = key.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c));
        let may_be_password = value.is_empty() || query_has_at_sign || has_secret || !is_name;
        let advice = match (key, (self.jdbc_advice)(key)) {
            (_, Some(advice)) => advice,
            ("user" | "password", _) => "write user:password@ before the host",
            _ if may_be_password => return "one that may be part of a password".into(),
            _ => return key.into(),
        };
        format!("{key} (JDBC's; {advice})")
    }
}

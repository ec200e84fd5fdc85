//! Parses a MySQL URL into connection options. An error quotes at most a parameter's name, because
//! a mistyped URL can have its password anywhere.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::mysql::MySqlSslMode::{VerifyCa, VerifyIdentity};
use url::Url;

use crate::zone::{zone_in_url, zone_value};

/// Parses the part of a URL that follows `mysql:`.
pub fn parse_url(rest: &str) -> Result<MySqlConnectOptions, String> {
    const EXPECTED_FORM: &str = "expected mysql://user:password@host:3306/database, with any / ? # or @ \
                        in the password written as %2F %3F %23 or %40";
    // The driver ignores unknown parameters, so without this check `useSSL=true` would silently not
    // require TLS.
    const PARAMETERS: &str = "ssl-mode, ssl-ca, ssl-cert, ssl-key, tls-sni-servername, socket, \
                              charset, collation, timezone, statement-cache-capacity";

    let url = Url::parse(&format!("mysql:{rest}"))
        .map_err(|error| format!("{error}; {EXPECTED_FORM}"))?;
    if !url.has_host() || url.fragment().is_some() || url.path().contains('@') {
        return Err(EXPECTED_FORM.into());
    }
    if url.path().trim_matches('/').is_empty() {
        return Err(format!("names no database; {EXPECTED_FORM}"));
    }
    let is_known = |key: &str| {
        key == "time-zone"
            || PARAMETERS.split(", ").any(|name| name == key || name.replace("ssl-", "ssl") == key)
    };
    let unknown = url.query_pairs().filter(|(key, _)| !is_known(key));
    let unknown: Vec<_> =
        unknown.map(|(key, value)| describe_unknown_parameter(&key, &value, &url)).collect();
    if !unknown.is_empty() {
        let unknown = unknown.join(", ");
        return Err(format!(
            "has an unknown parameter after the ?: {unknown}; expected one of {PARAMETERS}"
        ));
    }
    let options: MySqlConnectOptions = url.as_str().parse().map_err(|_| {
        "has a value that cannot be read: text must be UTF-8, statement-cache-capacity a number, \
         and ssl-mode one of disabled, preferred, required, verify_ca, verify_identity"
    })?;
    // In the other modes the driver accepts a CA file but never checks the certificate against it.
    let verifies = matches!(options.get_ssl_mode(), VerifyCa | VerifyIdentity);
    if !verifies && url.query_pairs().any(|(key, _)| key == "ssl-ca" || key == "sslca") {
        return Err("ssl-ca needs ssl-mode=verify_identity or ssl-mode=verify_ca".into());
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_+-:".contains(c);
    if zone_in_url(url.as_str()).is_some_and(|zone| zone.is_empty() || !zone.chars().all(is_plain))
    {
        return Err(
            "timezone must be an offset such as +08:00, or a name such as Asia/Tokyo".into()
        );
    }
    Ok(match session_zone(url.as_str()) {
        Some(zone) => options.timezone(zone),
        None => options,
    })
}

/// Describes an unknown parameter for an error message, with advice if it is one of JDBC's. The
/// name is withheld if it may be part of a password.
fn describe_unknown_parameter(key: &str, value: &str, url: &Url) -> String {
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
    let advice = match key {
        "useUnicode" | "characterEncoding" => "leave it out, as text is always UTF-8",
        "autoReconnect" | "allowPublicKeyRetrieval" => "leave it out, as that is always on",
        "useSSL" | "requireSSL" | "sslMode" | "verifyServerCertificate" => "write ssl-mode",
        "serverTimezone" | "connectionTimeZone" => "set the app's column_time_zone",
        "user" | "password" => "write user:password@ before the host",
        _ if may_be_password => return "one that may be part of a password".into(),
        _ => return key.into(),
    };
    format!("{key} (JDBC's; {advice})")
}

/// Returns the URL's `timezone` for a migration session. A zone name is converted to an offset,
/// because the server may have no time zone tables. If the zone is at UTC for only part of the
/// year, its other offset is used, so that the migrator does not mistake it for UTC.
pub fn session_zone(url: &str) -> Option<String> {
    let name = zone_in_url(url)?;
    let Ok(zone) = TimeZone::get(&name) else { return Some(name) };
    let now = Timestamp::now();
    let offsets = [now, now + SignedDuration::from_hours(182 * 24)].map(|at| zone.to_offset(at));
    Some(zone_value(
        offsets.into_iter().find(|offset| *offset != Offset::UTC).unwrap_or(Offset::UTC),
    ))
}

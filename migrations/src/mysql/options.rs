//! Parses a MySQL URL into connection options.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::mysql::MySqlSslMode::{VerifyCa, VerifyIdentity};

use crate::server_url::UrlForm;
use crate::zone::{zone_in_url, zone_value};

const FORM: UrlForm = UrlForm {
    scheme: "mysql",
    port: 3306,
    parameters: "ssl-mode, ssl-ca, ssl-cert, ssl-key, tls-sni-servername, socket, charset, \
                 collation, timezone, statement-cache-capacity",
    is_other_spelling: |key| {
        matches!(key, "time-zone" | "sslmode" | "sslca" | "sslcert" | "sslkey")
    },
    jdbc_advice: |key| match key {
        "useUnicode" | "characterEncoding" => Some("leave it out, as text is always UTF-8"),
        "autoReconnect" | "allowPublicKeyRetrieval" => Some("leave it out, as that is always on"),
        "useSSL" | "requireSSL" | "sslMode" | "verifyServerCertificate" => Some("write ssl-mode"),
        "serverTimezone" | "connectionTimeZone" => Some("set the app's column_time_zone"),
        _ => None,
    },
};

/// Parses the part of a URL that follows `mysql:`.
pub fn parse_url(rest: &str) -> Result<MySqlConnectOptions, String> {
    let url = FORM.parse(rest)?;
    let options: MySqlConnectOptions = url.as_str().parse().map_err(|_| {
        "has a value that cannot be read: text must be UTF-8, statement-cache-capacity a number, \
         and ssl-mode one of disabled, preferred, required, verify_ca, verify_identity"
    })?;
    // In the other modes the driver accepts a CA file but never checks the certificate against it.
    let verifies = matches!(options.get_ssl_mode(), VerifyCa | VerifyIdentity);
    if !verifies && url.query_pairs().any(|(key, _)| key == "ssl-ca" || key == "sslca") {
        return Err("ssl-ca needs ssl-mode=verify_identity or ssl-mode=verify_ca".into());
    }
    Ok(match session_zone(url.as_str()) {
        Some(zone) => options.timezone(zone),
        None => options,
    })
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

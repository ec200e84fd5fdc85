//! Reading a `database_url`. No message quotes more of it than a parameter's name, since a mistyped
//! URL may have its password anywhere.

use jiff::tz::Offset;

use crate::Error;

/// The database that a URL names. It has no `Debug`, which would show the password.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "there is one for each app")]
pub enum Target {
    #[cfg(feature = "mysql")]
    MySql(sqlx::mysql::MySqlConnectOptions),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteConnectOptions),
}

impl Target {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let target = match scheme.to_lowercase().as_str() {
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => mysql(rest).map(Self::MySql),
            #[cfg(feature = "sqlite")]
            "sqlite" => sqlite(rest).map(Self::Sqlite),
            #[cfg(not(feature = "mysql"))]
            "mysql" | "mariadb" => Err("this program was built without the feature `mysql`".into()),
            #[cfg(not(feature = "sqlite"))]
            "sqlite" => Err("this program was built without the feature `sqlite`".into()),
            _ => Err("must start with mysql:// or mariadb:// or sqlite://".into()),
        };
        target.map_err(Error::Url)
    }

    /// The `timezone` that a MySQL URL sets for its sessions.
    pub fn zone_of(url: &str) -> Option<String> {
        let url = url::Url::parse(url.trim()).ok()?;
        let mut pairs = url.query_pairs();
        let (_, zone) = pairs.find(|(key, _)| key == "timezone" || key == "time-zone")?;
        // In a query, the + of `+08:00` reads as a space.
        Some(zone.replace(' ', "+"))
    }

    /// An offset as a session's `time_zone` is written.
    pub fn offset_text(offset: Offset) -> String {
        crate::settings::zone_value(offset)
    }
}

#[cfg(feature = "mysql")]
fn mysql(rest: &str) -> Result<sqlx::mysql::MySqlConnectOptions, String> {
    use sqlx::mysql::MySqlSslMode::{VerifyCa, VerifyIdentity};

    const FORM: &str = "expected mysql://user:password@host:3306/database, with any / ? # or @ \
                        in the password written as %2F %3F %23 or %40";
    // The driver ignores any other, so that `useSSL=true` would quietly not require TLS.
    const PARAMETERS: &str = "ssl-mode, ssl-ca, ssl-cert, ssl-key, tls-sni-servername, socket, \
                              charset, collation, timezone, statement-cache-capacity";

    let url = url::Url::parse(&format!("mysql:{rest}")).map_err(|it| format!("{it}; {FORM}"))?;
    if !url.has_host() || url.fragment().is_some() || url.path().contains('@') {
        return Err(FORM.into());
    }
    if url.path().trim_matches('/').is_empty() {
        return Err(format!("names no database; {FORM}"));
    }
    let is_known = |key: &str| {
        key == "time-zone"
            || PARAMETERS.split(", ").any(|it| it == key || it.replace("ssl-", "ssl") == key)
    };
    let unknown = url.query_pairs().filter(|(key, _)| !is_known(key));
    let unknown: Vec<_> = unknown.map(|(key, value)| describe(&key, &value, &url)).collect();
    if !unknown.is_empty() {
        let unknown = unknown.join(", ");
        return Err(format!(
            "has an unknown parameter after the ?: {unknown}; expected one of {PARAMETERS}"
        ));
    }
    let options: sqlx::mysql::MySqlConnectOptions = url.as_str().parse().map_err(|_| {
        "has a value that cannot be read: text must be UTF-8, statement-cache-capacity a number, \
         and ssl-mode one of disabled, preferred, required, verify_ca, verify_identity"
    })?;
    // The driver would take the authority and check nothing against it.
    let verifies = matches!(options.get_ssl_mode(), VerifyCa | VerifyIdentity);
    if !verifies && url.query_pairs().any(|(key, _)| key == "ssl-ca" || key == "sslca") {
        return Err("ssl-ca needs ssl-mode=verify_identity or ssl-mode=verify_ca".into());
    }
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "/_+-:".contains(it);
    if Target::zone_of(url.as_str()).is_some_and(|it| it.is_empty() || !it.chars().all(is_plain)) {
        return Err(
            "timezone must be an offset such as +08:00, or a name such as Asia/Tokyo".into()
        );
    }
    Ok(match session_zone(url.as_str()) {
        Some(zone) => options.timezone(zone),
        None => options,
    })
}

/// An unknown parameter's name, and what takes the place of JDBC's.
#[cfg(feature = "mysql")]
fn describe(key: &str, value: &str, url: &url::Url) -> String {
    // A password with a `?` in it runs on into the query, up to its `@`.
    let runs_on = url.query().is_some_and(|it| it.contains('@'));
    // One that is given as a parameter runs on past any `&` in it.
    let has_secret = url.query_pairs().any(|(key, value)| {
        let pair = format!("{key}={value}").to_lowercase();
        ["pass", "pw", "secret", "token"].iter().any(|word| pair.contains(word))
    });
    let is_name = key.chars().all(|it| it.is_ascii_alphabetic() || "-_".contains(it));
    let may_be_password = value.is_empty() || runs_on || has_secret || !is_name;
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

/// The URL's `timezone` for a migrator's session. A name becomes an offset, as the server may have
/// no time zone tables. If that is UTC only for the season, it is the other season's, so that the
/// migrator does not take the zone for UTC.
#[cfg(feature = "mysql")]
pub(crate) fn session_zone(url: &str) -> Option<String> {
    let name = Target::zone_of(url)?;
    let Ok(zone) = jiff::tz::TimeZone::get(&name) else { return Some(name) };
    let now = jiff::Timestamp::now();
    let offsets =
        [now, now + jiff::SignedDuration::from_hours(182 * 24)].map(|at| zone.to_offset(at));
    Some(Target::offset_text(
        offsets.into_iter().find(|it| *it != Offset::UTC).unwrap_or(Offset::UTC),
    ))
}

#[cfg(feature = "sqlite")]
fn sqlite(rest: &str) -> Result<sqlx::sqlite::SqliteConnectOptions, String> {
    let options: sqlx::sqlite::SqliteConnectOptions = format!("sqlite:{rest}")
        .parse()
        .map_err(|_| "expected sqlite://FILE, with no parameter but mode, cache, immutable, vfs")?;
    if options.get_filename().as_os_str().is_empty()
        || rest.contains(":memory:")
        || rest.contains("mode=memory")
    {
        return Err("must name a file, such as sqlite://tasks.db, for connections to share".into());
    }
    Ok(options)
}

#[cfg(all(test, feature = "mysql", feature = "sqlite"))]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_write_them() {
        for url in [
            "mysql://u:p%2Fw@db:3307/shop",
            " MariaDB://u:p@ss@db:3307/shop?sslmode=required&timezone=+08:00\n",
        ] {
            let Ok(Target::MySql(it)) = Target::parse(url) else { panic!("{url}") };
            assert_eq!(
                (it.get_host(), it.get_port(), it.get_database()),
                ("db", 3307, Some("shop"))
            );
        }
        for (url, file) in
            [("sqlite://a.db", "a.db"), ("sqlite:///My Data/a?mode=rwc", "/My Data/a")]
        {
            let Ok(Target::Sqlite(it)) = Target::parse(url) else { panic!("{url}") };
            assert_eq!(it.get_filename().to_str(), Some(file));
        }
    }

    #[test]
    fn a_wrong_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("jdbc:mysql://u:hunter2@db/shop", "must start with"),
            ("u:hunter2@tcp(db)/shop", "must start with"),
            ("mysql:u:hunter2@db/shop", "expected mysql://"),
            ("mysql://u:hunter2@db", "names no database"),
            ("mysql://u:hunter2#1@db/shop", "%23"),
            ("mysql://u:12/hunter2@db/shop", "%2F"),
            ("mysql://u:12?hunter2@db/shop", "%3F"),
            ("mysql://db/shop?password=hunter2", "unknown parameter"),
            ("mysql://u:hunter2@db/shop?useUnicode=true&a=1", "always UTF-8), a; expected"),
            ("mysql://db/shop?useSSL=true&characterEncoding=utf8", "ssl-mode), characterEncoding"),
            ("mysql://u:12/a?hunter2=b@db/shop", "may be part of a password"),
            ("mysql://db/shop?user=a&password=x&hunter2=y", "may be part of a password"),
            ("mysql://db/shop?PWD=x&hunter=y", "password, one that may be part of a password;"),
            ("mysql://db/shop?password%3Dhunter2=1", "may be part of a password"),
            ("mysql://db/shop?ssl-mode=hunter2", "verify_ca"),
            ("mysql://u:hunter2@db/shop?ssl-ca=ca.pem", "ssl-ca needs ssl-mode"),
            ("mysql://u:hunter2@db/shop?sslca=ca.pem&sslmode=required", "ssl-ca needs ssl-mode"),
            ("mysql://u:hunter2@db/shop?timezone=a'b", "timezone must be"),
            ("sqlite://a.db?key=hunter2", "no parameter but"),
            ("sqlite::memory:", "must name a file"),
            ("sqlite://", "must name a file"),
        ] {
            let error = Target::parse(url).err().expect(url);
            let text = error.to_string();
            assert!(text.starts_with("database_url: ") && text.contains(cause), "{url}: {text}");
            assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }
}

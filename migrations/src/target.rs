//! Chooses the engine from a `database_url`.

use jiff::tz::Offset;

use crate::engine::{ConnectMode, Database, Dialect};
use crate::error::Error;
#[cfg(feature = "mysql")]
use crate::mysql;
#[cfg(feature = "postgres")]
use crate::postgres;
#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::zone::{zone_in_url, zone_value};

/// The database that a URL names. It has no `Debug`, which would show the password.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "there is one for each app")]
pub enum Target {
    #[cfg(feature = "mysql")]
    MySql(sqlx::mysql::MySqlConnectOptions),
    #[cfg(feature = "postgres")]
    Postgres(postgres::PostgresTarget),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteConnectOptions),
}

impl Target {
    /// Parses a URL. An error quotes at most a parameter's name, because a mistyped URL can have
    /// its password anywhere.
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let target = match scheme.to_lowercase().as_str() {
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => mysql::parse_url(rest).map(Self::MySql),
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => postgres::parse_url(rest).map(Self::Postgres),
            #[cfg(feature = "sqlite")]
            "sqlite" => sqlite::parse_url(rest).map(Self::Sqlite),
            #[cfg(not(feature = "mysql"))]
            "mysql" | "mariadb" => Err("this program was built without the feature `mysql`".into()),
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => {
                Err("this program was built without the feature `postgres`".into())
            }
            #[cfg(not(feature = "sqlite"))]
            "sqlite" => Err("this program was built without the feature `sqlite`".into()),
            _ => Err("must start with mysql://, mariadb://, postgres:// or sqlite://".into()),
        };
        target.map_err(Error::Url)
    }

    /// The `timezone` that a MySQL URL sets for its sessions.
    pub fn zone_of(url: &str) -> Option<String> {
        zone_in_url(url)
    }

    /// Formats an offset as a value for a MySQL session's `time_zone`.
    pub fn offset_text(offset: Offset) -> String {
        zone_value(offset)
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        match *self {
            #[cfg(feature = "mysql")]
            Self::MySql(_) => &mysql::DIALECT,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => &postgres::DIALECT,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => &sqlite::DIALECT,
        }
    }
}

/// Opens a connection for planning or applying migrations.
#[cfg_attr(not(feature = "sqlite"), allow(unused_variables))]
pub async fn connect(url: &str, mode: ConnectMode) -> Result<Box<dyn Database>, Error> {
    match Target::parse(url)? {
        #[cfg(feature = "mysql")]
        Target::MySql(options) => mysql::connect(options, url).await,
        #[cfg(feature = "postgres")]
        Target::Postgres(target) => postgres::connect(target).await,
        #[cfg(feature = "sqlite")]
        Target::Sqlite(options) => sqlite::connect(options, mode).await,
    }
}

#[cfg(all(test, feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod tests {
    use super::*;

    #[test]
    fn common_url_forms_are_parsed() {
        for url in [
            "mysql://u:p%2Fw@db:3307/shop",
            " MariaDB://u:p@ss@db:3307/shop?sslmode=required&timezone=+08:00\n",
        ] {
            let Ok(Target::MySql(options)) = Target::parse(url) else { panic!("{url}") };
            assert_eq!(
                (options.get_host(), options.get_port(), options.get_database()),
                ("db", 3307, Some("shop"))
            );
        }
        for (url, file) in
            [("sqlite://a.db", "a.db"), ("sqlite:///My Data/a?mode=rwc", "/My Data/a")]
        {
            let Ok(Target::Sqlite(options)) = Target::parse(url) else { panic!("{url}") };
            assert_eq!(options.get_filename().to_str(), Some(file));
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
            ("postgresql://u:hunter2@db", "names no database; expected postgres://"),
            ("postgres://db/shop?user=a&password=hunter2", "user:password@ before the host"),
            ("postgres://u:hunter2@db/shop?ssl=true", "ssl (JDBC's; write sslmode)"),
            ("postgres://db/shop?sslmode=hunter2", "verify-full"),
            ("postgres://u:hunter2@db/shop?sslrootcert=ca.pem", "sslrootcert needs sslmode"),
            ("postgres://u:hunter2@db/shop?search_path=a,,b", "search_path must list"),
            ("postgres://u:hunter2@db/shop?timezone=a'b", "timezone must be"),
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

//! Parses a PostgreSQL URL into connection options.

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::postgres::PgSslMode::{Require, VerifyCa, VerifyFull};

use super::literal;
use crate::server_url::UrlForm;
use crate::zone::zone_in_url;

const FORM: UrlForm = UrlForm {
    scheme: "postgres",
    port: 5432,
    parameters: "sslmode, sslrootcert, sslcert, sslkey, search_path, timezone, application_name, \
                 options, host, statement-cache-capacity",
    is_other_spelling: |key| key == "currentSchema",
    jdbc_advice: |key| match key {
        "ssl" => Some("write sslmode"),
        "ApplicationName" => Some("write application_name"),
        "prepareThreshold" => Some("write statement-cache-capacity"),
        "stringtype" | "reWriteBatchedInserts" => Some("leave it out"),
        _ => None,
    },
};

#[derive(Clone)]
pub struct PostgresTarget {
    pub options: PgConnectOptions,
    /// Empty for the role's own search path.
    pub(super) search_path: Vec<String>,
    zone: Option<String>,
}

impl PostgresTarget {
    /// Returns the statements that give a transaction the URL's search path and time zone.
    pub fn local_settings(&self) -> String {
        let mut sql = String::new();
        if !self.search_path.is_empty() {
            let schemas = self.search_path.iter().map(|name| literal::identifier(name));
            sql += &format!("SET LOCAL search_path = {};", Vec::from_iter(schemas).join(", "));
        }
        match &self.zone {
            // As a zone's name, `+08:00` would mean eight hours west.
            Some(offset) if offset.starts_with(['+', '-']) => {
                sql + &format!("SET LOCAL TIME ZONE INTERVAL '{offset}' HOUR TO MINUTE;")
            }
            Some(name) => sql + &format!("SET LOCAL TIME ZONE '{name}';"),
            None => sql,
        }
    }
}

/// Parses the part of a URL that follows `postgres:`.
pub fn parse_url(rest: &str) -> Result<PostgresTarget, String> {
    let mut url = FORM.parse(rest)?;
    let zone = zone_in_url(url.as_str());
    let mut pairs = Vec::from_iter(url.query_pairs().into_owned());
    let paths = pairs.extract_if(.., |(key, _)| key == "search_path" || key == "currentSchema");
    let search_path = paths.last().map_or(Ok(Vec::new()), |(_, path)| schemas(&path))?;
    pairs.retain(|(key, _)| key != "timezone");
    url.query_pairs_mut().clear().extend_pairs(&pairs);

    let options: PgConnectOptions = url.as_str().parse().map_err(|_| {
        "has a value that cannot be read: text must be UTF-8, statement-cache-capacity a number, \
         and sslmode one of disable, allow, prefer, require, verify-ca, verify-full"
    })?;
    let has = |name: &str| pairs.iter().any(|(key, _)| key == name);
    // Without these, the driver would accept the file but never check the certificate against it.
    let options = match options.get_ssl_mode() {
        Require if has("sslrootcert") => options.ssl_mode(VerifyCa),
        VerifyCa | VerifyFull => options,
        _ if has("sslrootcert") => {
            return Err("sslrootcert needs sslmode=verify-full or sslmode=verify-ca".into());
        }
        _ => options,
    };
    let name = options.get_application_name().unwrap_or("taskbell").to_owned();
    // PgBouncer refuses a connection that sets `extra_float_digits`.
    let options = options.application_name(&name).extra_float_digits(None);
    Ok(PostgresTarget { options: options.disable_statement_logging(), search_path, zone })
}

/// As in SQL, a name is in lower case unless it is quoted.
fn schemas(path: &str) -> Result<Vec<String>, String> {
    let schema = |name: &str| {
        let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let name = quoted.map_or_else(|| name.to_ascii_lowercase(), str::to_owned);
        let is_valid = !name.is_empty() && !name.contains(['"', '\0']);
        is_valid.then_some(name).ok_or("search_path must list schemas, such as jobs,public".into())
    };
    path.split(',').map(str::trim).map(schema).collect()
}

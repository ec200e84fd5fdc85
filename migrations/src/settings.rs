//! The `TaskSetting` rows that `migrate` writes and every process checks when it starts.

use jiff::tz::Offset;

use crate::catalog::{OLDEST_RELEASE, SETTINGS, VERSION};
use crate::error::Error;
use crate::zone::zone_value;

/// Selects the rows that [`check`] takes, on any engine.
pub const SCHEMA_QUERY: &str = "SELECT name, value FROM TaskSetting";

const SCHEMA_VERSION: &str = "schema_version";
const RELEASE: &str = "oldest_release";
const ZONE: &str = "column_time_zone";

/// Takes a table, its columns and the rows of a VALUES list. Returns a statement that inserts them,
/// or replaces the rows that have the same first column.
pub type Replace = fn(&str, &[&str], &str) -> String;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub version: Option<u32>,
    pub zone: Option<Offset>,
    pub rows: Vec<(String, String)>,
}

impl Settings {
    /// Parses the rows. Fails if the schema needs a later release than this one.
    pub fn read(rows: &[(String, String)]) -> Result<Self, Error> {
        let needed =
            setting(rows, RELEASE, "0.1.0", |text| Some((parse_version(text)?, text.to_owned())))?;
        if let Some((number, name)) = needed
            && Some(number) > parse_version(env!("CARGO_PKG_VERSION"))
        {
            return Err(Error::TooNew { release: name });
        }
        Ok(Self {
            version: setting(rows, SCHEMA_VERSION, "7", |text| text.parse().ok())?,
            zone: setting(rows, ZONE, "+08:00", |text| {
                jiff::fmt::strtime::parse("%:z", text).ok()?.offset()
            })?,
            rows: rows.to_vec(),
        })
    }

    /// Returns the statement that stops earlier releases from starting on the upgraded schema, if
    /// one is needed.
    pub fn block_earlier_releases(&self, replace: Replace) -> Option<String> {
        let is_earlier = self.rows.iter().any(|(name, value)| {
            name == RELEASE && parse_version(value) < parse_version(OLDEST_RELEASE)
        });
        is_earlier.then(|| set_rows(replace, &[format!("('{RELEASE}', '{OLDEST_RELEASE}')")]))
    }

    /// Returns the statement that records this release's schema version and `zone`, unless both are
    /// already recorded.
    pub fn update(&self, replace: Replace, zone: Offset) -> Option<String> {
        let mut rows = Vec::new();
        if self.zone != Some(zone) {
            rows.push(format!("('{ZONE}', '{}')", zone_value(zone)));
        }
        if self.version < Some(VERSION) {
            rows.push(format!("('{RELEASE}', '{OLDEST_RELEASE}')"));
            rows.push(format!("('{SCHEMA_VERSION}', '{VERSION}')"));
        }
        (!rows.is_empty()).then(|| set_rows(replace, &rows))
    }
}

fn set_rows(replace: Replace, rows: &[String]) -> String {
    replace(SETTINGS, &["name", "value"], &rows.join(",\n  "))
}

fn setting<T>(
    rows: &[(String, String)],
    name: &'static str,
    example: &'static str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Error> {
    let Some((_, value)) = rows.iter().find(|row| row.0 == name) else { return Ok(None) };
    read(value).map(Some).ok_or_else(|| Error::Setting { name, value: value.clone(), example })
}

/// Parses the three numbers at the start of a version such as `10.11.2-MariaDB`.
pub fn parse_version(text: &str) -> Option<[u32; 3]> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

/// Checks that this release can use the schema, given the rows of [`SCHEMA_QUERY`]. Returns the UTC
/// offset of the times in `Task`.
pub fn check(rows: &[(String, String)]) -> Result<Offset, Error> {
    match Settings::read(rows)? {
        Settings { version: Some(found), .. } if found < VERSION => {
            Err(Error::Behind { found, needed: VERSION })
        }
        Settings { version: Some(_), zone: Some(zone), .. } => Ok(zone),
        _ => Err(Error::Missing),
    }
}

/// Checks that `column_time_zone`, if it is configured, matches the recorded one.
pub fn check_zone(recorded: Offset, configured: Option<Offset>) -> Result<(), Error> {
    match configured {
        Some(configured) if configured != recorded => {
            Err(Error::ZoneDiffers { recorded, configured })
        }
        _ => Ok(()),
    }
}

/// Whether [`SCHEMA_QUERY`] failed for a reason that means [`Error::Missing`].
pub fn is_missing_table(error: &sqlx::Error) -> bool {
    // SQLite has no specific error code for a missing table, so its message is matched.
    error.as_database_error().is_some_and(|error| {
        matches!(error.code().as_deref(), Some("42S02" | "42P01"))
            || error.message().starts_with("no such table")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(version: u32, release: &str, zone: &str) -> Result<Offset, String> {
        let rows = [(SCHEMA_VERSION, &*version.to_string()), (RELEASE, release), (ZONE, zone)]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        check(&rows).map_err(|error| error.to_string())
    }

    #[test]
    fn a_schema_is_usable_from_this_version_until_it_needs_a_later_release() {
        assert_eq!(checked(VERSION, OLDEST_RELEASE, "+08:00"), Ok(Offset::constant(8)));
        assert_eq!(checked(VERSION + 3, OLDEST_RELEASE, "+00:00"), Ok(Offset::UTC));
        assert!(checked(VERSION + 3, "99.10.0", "?").unwrap_err().contains("Taskbell 99.10.0"));
        assert!(checked(VERSION - 1, "0.0.1", "+00:00").unwrap_err().contains("taskbell migrate"));
        assert!(matches!(check(&[]), Err(Error::Missing)));
    }

    #[test]
    fn a_zone_reads_back_as_it_was_recorded() {
        for minutes in [0, 345, -30, -210, 840] {
            let zone = Offset::from_seconds(minutes * 60).unwrap();
            assert_eq!(checked(VERSION, OLDEST_RELEASE, &zone_value(zone)), Ok(zone));
        }
        assert!(checked(VERSION, OLDEST_RELEASE, "Paris").unwrap_err().contains(ZONE));
    }
}

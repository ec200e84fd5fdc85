//! The time zone of sessions. Taskbell's own times never depend on it, but `NOW()` in a handler's
//! statement, a trigger or a column's default does.

use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use taskbell_core::time;
use taskbell_core::time::zone;
use taskbell_migrations::Target;
use taskbell_migrations::driver::Connection;

use super::errors::{UNKNOWN_TIME_ZONE, error_number};
use crate::db::error::Result;

pub(super) struct SessionZone {
    pub of_url: Option<String>,
    /// Known once the schema has been read.
    pub of_columns: OnceLock<Offset>,
}

impl SessionZone {
    /// Gives a new session the URL's zone by name, if the server knows the name.
    pub async fn set_by_name(&self, connection: &mut dyn Connection) -> Result<()> {
        match &self.of_url {
            Some(name) => unless_unknown(set(connection, name).await),
            None => Ok(()),
        }
    }

    /// Corrects a session whose zone is `current`, and returns how long the zone stays correct. A
    /// server with no time zone tables is given the named zone's offset at `now`.
    pub async fn correct(
        &self,
        connection: &mut dyn Connection,
        current: &str,
        now: Timestamp,
    ) -> Result<Duration> {
        let Some(name) = &self.of_url else {
            let Some(&offset) = self.of_columns.get() else { return Ok(Duration::ZERO) };
            let offset = Target::offset_text(offset);
            if current != offset {
                // MariaDB rejects offsets above +13:00. An app with such an offset must already be
                // using the server's zone.
                unless_unknown(set(connection, &offset).await)?;
            }
            return Ok(Duration::MAX);
        };
        if current.eq_ignore_ascii_case(name) {
            return Ok(Duration::MAX);
        }
        let Ok(zone) = zone::parse(name) else {
            // Taskbell does not know this name, so let the server accept or reject it.
            set(connection, name).await?;
            return Ok(Duration::MAX);
        };
        let offset = Target::offset_text(zone.to_offset(now));
        if current != offset {
            set(connection, &offset).await?;
        }
        let change = zone.following(now).next();
        Ok(change.map_or(Duration::MAX, |change| time::between(now, change.timestamp())))
    }
}

async fn set(connection: &mut dyn Connection, zone: &str) -> sqlx::Result<()> {
    // `Target::parse` rejects a zone that contains a quote or a backslash.
    connection.script(format!("SET time_zone = '{zone}'")).await?;
    Ok(())
}

fn unless_unknown(result: sqlx::Result<()>) -> Result<()> {
    match result {
        Err(error) if error_number(&error) == Some(UNKNOWN_TIME_ZONE) => Ok(()),
        result => Ok(result?),
    }
}

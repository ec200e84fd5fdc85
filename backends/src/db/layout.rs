//! Checking the columns, indexes and server settings that the store's SQL depends on.

use taskbell_core::secret::Secret;
use taskbell_migrations::{LayoutCheck, Target};

use super::Database;
use super::error::Result;
use super::row::Row;

impl Database {
    /// Reports all differences in one error. `url` must be the one that the database was opened
    /// with.
    pub async fn check_layout(&self, url: &Secret) -> Result<()> {
        let check = LayoutCheck::of(&Target::parse(url.expose())?);
        let mut rows = self.with_connection(async |db| db.script(check.script()).await).await?;
        // `check_schema` reports a `TaskSetting` that cannot be read.
        let version =
            self.with_connection(async |db| db.script(LayoutCheck::VERSION_QUERY).await).await;
        rows.extend(version.unwrap_or_default());
        // The statements' rows differ in width, and reading past the last column fails.
        let cells = |mut row: Row| std::iter::from_fn(|| row.text().ok()).collect();
        Ok(check.check(&rows.into_iter().map(cells).collect::<Vec<_>>())?)
    }
}

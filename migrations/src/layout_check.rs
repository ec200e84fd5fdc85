//! The check of the tables' layout that every process makes when it starts.

use crate::catalog::VERSION;
use crate::engine::Dialect;
use crate::error::Error;
use crate::layout::{TextRow, rows_tagged};
use crate::target::Target;

/// Checks the columns, indexes and server settings that a process depends on. A missing table is
/// not an error here, because an account sees only the tables that it has grants on. The first
/// statement that needs the table reports it.
pub struct LayoutCheck(&'static Dialect);

impl LayoutCheck {
    pub fn of(target: &Target) -> Self {
        Self(target.dialect())
    }

    /// Reads the schema version. Pass its row, if any, to [`Self::check`] with the others.
    pub const VERSION_QUERY: &str =
        "SELECT 'version', value FROM TaskSetting WHERE name = 'schema_version'";

    /// Returns the statements whose rows, as text, [`Self::check`] takes.
    pub fn script(&self) -> String {
        (self.0.layout_query)()
    }

    pub fn check(&self, rows: &[TextRow]) -> Result<(), Error> {
        // A later release that is compatible with this one may have changed any part of the layout.
        if rows_tagged(rows, "version")
            .any(|[version]| version.parse().is_ok_and(|found: u32| found > VERSION))
        {
            return Ok(());
        }
        let layout = (self.0.compare_layout)(rows);
        match (layout.all_faults(), layout.differences()) {
            (faults, differences) if faults.is_empty() && differences.is_empty() => Ok(()),
            (faults, differences) => Err(Error::Differs { faults, differences }),
        }
    }
}

//! The summary that is shown before a table is rewritten.

use std::fmt;

/// A table that the migration copies, and its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableCopy {
    pub table: String,
    pub rows: u64,
    /// The database's estimate of the size, indexes included.
    pub bytes: u64,
    /// Whether the app itself writes to the table, and so has to wait for the copy.
    pub blocks_app: bool,
}

impl fmt::Display for TableCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, rows, bytes, .. } = self;
        let plural = if *rows == 1 { "" } else { "s" };
        write!(f, "{table}: {rows} row{plural}, about {} MiB", bytes.div_ceil(1 << 20).max(1))
    }
}

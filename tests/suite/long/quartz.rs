//! Imports of tables that Quartz has filled.

//! Taskbell's tables: creating and upgrading them, adopting a user's `Task`, and checking them at start-up.
//!
//! This crate may change in any release. Use `taskbell migrate` instead.

// With no engine there is no `Target`, and so nothing to migrate.
#![cfg_attr(not(any(feature = "mysql", feature = "sqlite")), allow(unused))]

mod adoption;
mod catalog;
mod change;
mod copy;
mod database;
mod definition;
mod error;
mod layout;
#[cfg(feature = "mysql")]
mod mysql;
pub mod plan;
mod respell;
mod settings;
#[cfg(feature = "sqlite")]
mod sqlite;
mod target;

pub use self::adoption::{Adoption, StatusCount};
pub use self::copy::TableCopy;
pub use self::error::{Error, connect_advice};
pub use self::layout::LayoutCheck;
pub use self::plan::{Plan, apply, migrate, plan};
pub use self::settings::{SCHEMA_QUERY, check, check_zone, is_missing_table, zone_name};
#[cfg(feature = "sqlite")]
pub use self::sqlite::is_busy as is_sqlite_busy;
pub use self::target::Target;

//! Creates and upgrades Taskbell's tables, adopts a user's `Task` table, and checks the schema at
//! start-up. It also has the sqlx driver layer that the store shares.
//!
//! This crate may change in any release. Use `taskbell migrate` instead.

// A build without an engine has no `Target`, which leaves most of the code unused.
#![cfg_attr(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")), allow(unused))]
// PostgreSQL has no earlier schema, so it uses none of the code for upgrades.
#![cfg_attr(not(any(feature = "mysql", feature = "sqlite")), allow(dead_code))]

mod adoption;
mod catalog;
mod copy;
mod definition;
pub mod driver;
mod engine;
mod error;
mod exact_ids;
mod layout;
mod layout_check;
#[cfg(feature = "mysql")]
mod mysql;
pub mod plan;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod server_url;
mod settings;
#[cfg(feature = "sqlite")]
mod sqlite;
mod target;
mod zone;

pub use self::adoption::{Adoption, StatusCount};
pub use self::copy::TableCopy;
pub use self::error::{Error, connect_advice, driver_message};
pub use self::layout_check::LayoutCheck;
pub use self::plan::{Plan, apply, migrate, plan};
pub use self::settings::{SCHEMA_QUERY, check, check_zone, is_missing_table};
#[cfg(feature = "sqlite")]
pub use self::sqlite::is_busy as is_sqlite_busy;
pub use self::target::Target;
pub use self::zone::zone_name;

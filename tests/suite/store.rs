//! The app's database: its schema, sessions and queries.

mod batches;
mod conformance;
mod costs;
mod database_sessions;
mod exact_ids;
pub(crate) mod grants;
mod postgres;
mod purge;
pub(crate) mod schema;
mod upgrade;

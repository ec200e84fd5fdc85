//! PostgreSQL-only queries: the doctor's checks of grants and of vacuuming.

pub(crate) mod role;
pub(crate) mod vacuum;

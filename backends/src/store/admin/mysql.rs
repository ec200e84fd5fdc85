//! MySQL-only queries: the doctor's check of grants, and reading XXL-JOB's database.

pub(crate) mod grants;
pub(crate) mod xxl_job;

//! MySQL-only queries: the doctor's check of grants, and reading other schedulers' databases.

pub(crate) mod grants;
pub(crate) mod quartz;
pub(crate) mod xxl_job;

//! What works only on MySQL: the doctor's check of grants, and reading XXL-JOB's database.

pub(super) mod grants;
pub(super) mod xxl_job;

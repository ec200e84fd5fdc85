//! Workers that reach Taskbell through a server: gateway clients and XXL-JOB executors.

mod clients;
mod gateway;
pub(crate) mod xxl_job;

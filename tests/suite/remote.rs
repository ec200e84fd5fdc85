//! Workers that reach Taskbell through a server.

mod clients;
pub(crate) mod gateway;
pub(crate) mod xxl_job;

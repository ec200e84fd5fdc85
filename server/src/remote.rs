//! Workers that reach Taskbell through a server.

pub(crate) mod gateway;
pub(crate) mod xxl_job;

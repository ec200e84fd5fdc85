//! The broker and the lock services, and TLS to every service.

pub mod broker;
mod locks;
mod permissions;
mod tls;

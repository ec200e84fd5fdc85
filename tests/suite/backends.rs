//! The broker and the lock services, and TLS to every service.

mod broker;
mod locks;
mod permissions;
mod tls;

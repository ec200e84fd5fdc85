//! The broker and the lock services.

mod broker;
mod locks;
mod permissions;
mod tls;

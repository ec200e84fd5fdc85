//! The HTTP interfaces: the API and the console.

pub(crate) mod api;
pub(crate) mod auth;
mod console;
#[doc(hidden)]
pub mod http;
pub(crate) mod paths;

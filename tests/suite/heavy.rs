//! Tests that start a heavy service. `scripts/test-heavy` runs them, and `scripts/test` does not.

mod clusters;
mod kubernetes;
mod sso;

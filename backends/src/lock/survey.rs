//! What `taskbell doctor` learns about the servers of a lock service.

pub struct Survey {
    /// How the service is set up, for when nothing is wrong.
    pub summary: String,
    pub problems: Vec<Problem>,
}

pub struct Problem {
    /// Whether two holders of a mutex can overlap. Otherwise only availability or secrecy suffers.
    pub is_unsafe: bool,
    pub cause: String,
    pub remedy: &'static str,
}

#[cfg(any(feature = "redis", feature = "zookeeper"))]
impl Problem {
    pub(super) fn new(cause: impl ToString, remedy: &'static str) -> Self {
        Self { is_unsafe: false, cause: cause.to_string(), remedy }
    }

    pub(super) fn unreachable(
        address: impl std::fmt::Display,
        cause: impl std::fmt::Display,
    ) -> Self {
        Self::new(format!("{address} cannot be used: {cause}"), "start it, or correct lock_url")
    }
}

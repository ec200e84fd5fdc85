//! What the clients of RabbitMQ and Redis both need before they connect.

/// A password with a bare `/`, `?` or `#` would be read in part as the host, which is logged.
pub fn check_credentials(url: &str) -> Result<(), String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    match rest.split_once(['/', '?', '#']) {
        Some((_, after_host)) if after_host.contains('@') => {
            Err("in a password write / as %2F, ? as %3F and # as %23; after the host, @ as %40"
                .into())
        }
        _ => Ok(()),
    }
}

/// rustls panics if a program links two providers and chose neither. An earlier choice stands.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but every back end uses it")]
pub fn choose_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

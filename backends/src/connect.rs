//! Helpers for network clients: reading a URL, setting up TLS, and describing a connection error.

#[cfg(any(feature = "rabbitmq", feature = "redis", feature = "zookeeper"))]
#[allow(dead_code, reason = "each service reads only some parts of a URL")]
pub(crate) mod url;

use std::error::Error;

/// Selects ring, unless a provider is already selected. rustls panics if a program links two
/// providers and selects neither.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but every back end uses it")]
#[cfg(any(feature = "rabbitmq", feature = "redis", feature = "zookeeper-tls"))]
pub(crate) fn choose_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Returns the error's message, with advice if the peer's certificate was rejected.
pub fn describe_error(error: &(dyn Error + 'static)) -> String {
    #[cfg(any(feature = "rabbitmq", feature = "redis"))]
    if is_invalid_certificate(error) {
        return format!(
            "{error}; the certificate must name the host, and be signed by an authority of the \
             system's or in SSL_CERT_FILE"
        );
    }
    error.to_string()
}

#[cfg(any(feature = "rabbitmq", feature = "redis"))]
fn is_invalid_certificate(error: &(dyn Error + 'static)) -> bool {
    use std::io;
    use std::sync::Arc;

    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return matches!(error, rustls::Error::InvalidCertificate(_));
    }
    // Two wrappers skip the wrapped error in their `source`: `io::Error`, which carries rustls's
    // errors, and `Arc`, in which the Redis client keeps its `io::Error`.
    let cause: Option<&(dyn Error + 'static)> =
        if let Some(error) = error.downcast_ref::<io::Error>() {
            error.get_ref().map(|inner| inner as _)
        } else if let Some(shared) = error.downcast_ref::<Arc<dyn Error + Send + Sync>>() {
            Some(&**shared)
        } else {
            error.source()
        };
    cause.is_some_and(is_invalid_certificate)
}

#[cfg(all(test, feature = "rabbitmq", feature = "redis"))]
mod tests {
    use std::io;

    use rustls::CertificateError;

    use super::*;

    fn has_advice(cause: rustls::Error) -> [bool; 2] {
        let io_error = || io::Error::new(io::ErrorKind::InvalidData, cause.clone());
        let from_lapin = describe_error(&lapin::Error::from(io_error()));
        let from_redis = describe_error(&redis::RedisError::from(io_error()));
        [from_lapin, from_redis].map(|text| text.contains("SSL_CERT_FILE"))
    }

    #[test]
    fn only_a_rejected_certificate_gets_advice() {
        assert_eq!(has_advice(CertificateError::UnknownIssuer.into()), [true, true]);
        assert_eq!(has_advice(rustls::Error::DecryptError), [false, false]);
    }
}

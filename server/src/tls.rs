//! The server's TLS: its certificate, which is replaced when its files change.

mod certificate;

use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

pub use self::certificate::Certificate;
use crate::config::{LiveConfig, TlsFiles};
use crate::logging::one_line;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Gives each new connection the latest good certificate. Open connections keep theirs.
#[derive(Debug)]
pub struct ServerTls(RwLock<Certificate>);

impl ServerTls {
    pub fn load(files: &TlsFiles) -> Result<Arc<Self>> {
        let certificate = Certificate::load(files)?;
        log_use(&certificate);
        Ok(Arc::new(Self(RwLock::new(certificate))))
    }

    pub fn acceptor(self: &Arc<Self>) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports TLS 1.2 and 1.3")
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Arc::new(config).into()
    }

    /// Polls the files, and never returns. Unlike a file watcher, this also detects the swapped
    /// symlinks of Kubernetes and certbot.
    pub async fn keep_current(self: Arc<Self>, live: LiveConfig) {
        // The last error, and how many times in a row it has occurred.
        let mut failures = (String::new(), 0u32);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Some(files) = live.borrow().tls.clone() else { continue };
            let loading = tokio::task::spawn_blocking(move || Certificate::load(&files));
            let loaded = loading.await.unwrap_or_else(|panic| Err(panic.into()));
            match loaded.and_then(|certificate| self.replace(certificate)) {
                Ok(()) => failures = Default::default(),
                Err(error) => {
                    let error = one_line(&error);
                    let count = if error == failures.0 { failures.1.saturating_add(1) } else { 1 };
                    // The first may have come between the writes of the two files.
                    if count == 2 {
                        warn!(error, "the certificate is broken; keeping the last good one");
                    }
                    failures = (error, count);
                }
            }
        }
    }

    fn replace(&self, certificate: Certificate) -> Result<()> {
        let mut current = self.0.write().unwrap();
        if current.key.cert == certificate.key.cert {
            return Ok(());
        }
        if current.check_dates().is_ok() {
            certificate.check_dates().map_err(|cause| anyhow!("tls_cert_file: {cause}"))?;
        }
        log_use(&certificate);
        *current = certificate;
        Ok(())
    }
}

impl ResolvesServerCert for ServerTls {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap().key.clone())
    }
}

fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().expect("the command line installs one at its start").clone()
}

fn log_use(certificate: &Certificate) {
    match certificate.check_dates() {
        Ok(()) => {
            info!("serving HTTPS with a certificate that expires at {}", certificate.not_after)
        }
        Err(cause) => warn!("serving HTTPS, but {cause}"),
    }
}

//! Connects to ZooKeeper over TLS. The files are read for each new session.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use zookeeper_client::{Client, Connector, Error, TlsOptions};

use super::target::TlsFiles;
use crate::connect::choose_tls_provider;
use crate::connect::url::{Address, list};
use crate::lock::service::{Failure, ServiceResult};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// In TLS 1.3, a server refuses a client's certificate only after the handshake.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(300);

/// The files' contents.
struct Pems {
    authorities: String,
    /// The certificate and the key.
    identity: Option<(String, String)>,
}

pub async fn connect(
    connector: Connector,
    files: &TlsFiles,
    addresses: &[Address],
) -> ServiceResult<Client> {
    choose_tls_provider();
    let pems = Pems::read(files)?;
    let unusable = |names: &'static str| move |error| Failure(format!("{names}: {error}"));
    let mut options =
        TlsOptions::new().with_pem_ca(&pems.authorities).map_err(unusable("ssl-ca"))?;
    if let Some((certificate, key)) = &pems.identity {
        options =
            options.with_pem_identity(certificate, key).map_err(unusable("ssl-cert, ssl-key"))?;
    }
    match connector.with_tls(options).secure_connect(&list(addresses)).await {
        Err(error @ (Error::NoHosts | Error::Timeout)) => {
            Err(explain(&pems, addresses).await.unwrap_or_else(|| error.into()))
        }
        result => Ok(result?),
    }
}

impl Pems {
    fn read(files: &TlsFiles) -> ServiceResult<Self> {
        let read = |option, path: &str| match std::fs::read_to_string(path) {
            Ok(text) => Ok(taskbell_core::text::strip_bom(&text).to_owned()),
            Err(error) => Err(Failure(format!("cannot read {option} as a PEM file: {error}"))),
        };
        let authorities = match &files.authorities {
            Some(path) => read("ssl-ca", path)?,
            None => system_authorities(),
        };
        let identity = match &files.identity {
            Some((certificate, key)) => {
                Some((read("ssl-cert", certificate)?, read("ssl-key", key)?))
            }
            None => None,
        };
        Ok(Self { authorities, identity })
    }

    fn client_config(&self) -> Result<ClientConfig, Box<dyn StdError>> {
        let certificates = |pem: &str| -> Vec<_> {
            CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.authorities));
        let provider = CryptoProvider::get_default().ok_or("no provider")?.clone();
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
        Ok(builder.with_client_auth_cert(certificates(certificate), key)?)
    }
}

/// The ZooKeeper client takes authorities only as PEM.
fn system_authorities() -> String {
    let pem = |certificate| {
        let body = BASE64_STANDARD.encode(certificate);
        format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
    };
    rustls_native_certs::load_native_certs().certs.iter().map(pem).collect()
}

/// The ZooKeeper client does not say why a handshake failed, so this repeats it.
async fn explain(pems: &Pems, addresses: &[Address]) -> Option<Failure> {
    let connector = TlsConnector::from(Arc::new(pems.client_config().ok()?));
    let handshake = async |address: &Address| {
        let name = ServerName::try_from(address.host.clone()).ok()?;
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await.ok()?;
        let error = match connector.connect(name, stream).await {
            Ok(mut stream) => timeout(REFUSAL_TIMEOUT, stream.read_u8()).await.ok()?.err()?,
            Err(error) => error,
        };
        let advice = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                "the certificate must name the host, and be signed by an authority in ssl-ca"
            }
            _ => "check that this is the secureClientPort, and that it accepts ssl-cert",
        };
        Some(Failure(format!("TLS with {address} failed: {error}; {advice}")))
    };
    let handshakes = addresses.iter().map(|it| timeout(HANDSHAKE_TIMEOUT, handshake(it)));
    join_all(handshakes).await.into_iter().find_map(|failure| failure.ok()?)
}

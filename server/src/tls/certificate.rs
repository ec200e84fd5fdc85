//! Reads and checks the certificate and its key. No error quotes a file's text.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use taskbell_core::text::strip_bom;

use crate::config::TlsFiles;

#[derive(Debug)]
pub struct Certificate {
    pub(super) key: Arc<CertifiedKey>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let chain = read_chain(&files.certificate).context("tls_cert_file")?;
        let (not_before, not_after) = dates(&chain[0]).context("tls_cert_file")?;
        let key = read_key(&files.key).context("tls_key_file")?;
        let key = CertifiedKey::from_der(chain, key, &super::provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("tls_key_file: is not the key of the first certificate in tls_cert_file")
            }
            rustls::Error::InvalidCertificate(_) => {
                anyhow!("tls_cert_file: {error}; it must be X.509 version 3, with a subjectAltName")
            }
            _ => anyhow!(
                "tls_key_file: the key must be RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"
            ),
        })?;
        Ok(Self { key: Arc::new(key), not_before, not_after })
    }

    pub fn check_dates(&self) -> Result<(), String> {
        match Timestamp::now() {
            now if now > self.not_after => {
                Err(format!("the certificate expired at {}", self.not_after))
            }
            now if now < self.not_before => {
                Err(format!("the certificate is not valid until {}", self.not_before))
            }
            _ => Ok(()),
        }
    }

    /// `host` is a name or an IP address, as a URL has it.
    pub fn is_valid_for(&self, host: &str) -> bool {
        let name = ServerName::try_from(host.trim_matches(['[', ']']));
        let own = ParsedCertificate::try_from(&self.key.cert[0]);
        let both = own.ok().zip(name.ok());
        both.is_some_and(|(own, name)| rustls::client::verify_server_name(&own, &name).is_ok())
    }
}

fn read_pem(path: &Path) -> Result<String> {
    // The path is not quoted, in case the key itself was given by mistake.
    let bytes = std::fs::read(path).context("cannot read the file that it names")?;
    let text = String::from_utf8(bytes).map_err(|_| {
        anyhow!("the file is not PEM; convert a PKCS#12 keystore with `openssl pkcs12 -noenc`")
    })?;
    Ok(strip_bom(&text).to_owned())
}

/// Returns at least one certificate.
fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read_pem(path)?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => bail!("the file has no BEGIN CERTIFICATE"),
        Ok(chain) => Ok(chain),
        Err(_) => bail!("a certificate in the file is damaged or cut short"),
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = read_pem(path)?;
    if text.contains("BEGIN ENCRYPTED") || text.contains("4,ENCRYPTED") {
        bail!("the key has a passphrase; remove it with `openssl pkey`");
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| anyhow!("the file has no complete PRIVATE KEY"))
}

fn dates(certificate: &CertificateDer<'_>) -> Result<(Timestamp, Timestamp)> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
        .map_err(|_| anyhow!("the first certificate is damaged"))?;
    let time = |at: x509_parser::time::ASN1Time| {
        // 9999-12-31 means that it never expires.
        Timestamp::from_second(at.timestamp()).unwrap_or(Timestamp::MAX)
    };
    Ok((time(parsed.validity().not_before), time(parsed.validity().not_after)))
}

//! The settings that name the server's certificate and key.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::section::Section;

/// Only a server reads the files, so workers can share its configuration without its key.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsFiles {
    pub(super) fn read(top: &mut Section) -> Result<Option<Self>> {
        let folder = top.folder().to_owned();
        let path = |text: &str| match text.contains("-----") {
            true => Err("takes a file's path, not its text".to_owned()),
            false => Ok(folder.join(text)),
        };
        match (top.parse("tls_cert_file", path)?, top.parse("tls_key_file", path)?) {
            (Some(certificate), Some(key)) => Ok(Some(Self { certificate, key })),
            (Some(_), None) => bail!("tls_key_file is missing, and tls_cert_file needs it"),
            (None, Some(_)) => bail!("tls_cert_file is missing, and tls_key_file needs it"),
            (None, None) => Ok(None),
        }
    }
}

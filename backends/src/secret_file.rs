//! Reads a secret, such as a URL with a password, from a file.

use std::io;
use std::path::Path;

use taskbell_core::secret::Secret;
use taskbell_core::text::strip_bom;

/// Returns the file's text without a BOM or surrounding white space. An error does not quote the
/// path, in case the secret itself was given by mistake.
pub fn read(path: impl AsRef<Path>) -> io::Result<Secret> {
    Ok(strip_bom(&std::fs::read_to_string(path)?).into())
}

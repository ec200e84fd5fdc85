//! Reads a file of tasks or jobs as text, with a size limit.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::error::{ImportError, invalid};

const MAX_BYTES: u64 = 1 << 20;
const STDIN: &str = "standard input";

pub fn file(path: &Path) -> Result<String> {
    text(&bytes(path)?, path)
}

pub(super) fn bytes(path: &Path) -> Result<Vec<u8>> {
    let title = path.display().to_string();
    limited(File::open(path).with_context(|| format!("cannot read {title}"))?, &title)
}

/// Reads the file, or standard input if `path` is `-`.
pub fn file_or_stdin(path: &Path) -> Result<String> {
    text(&bytes_or_stdin(path)?, path)
}

pub(super) fn bytes_or_stdin(path: &Path) -> Result<Vec<u8>> {
    if path != Path::new("-") {
        return bytes(path);
    } else if io::stdin().is_terminal() {
        bail!(ImportError::Invalid("name a file, or pipe one in".into()));
    }
    limited(io::stdin(), STDIN)
}

fn limited(source: impl Read, title: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    if read.with_context(|| format!("cannot read {title}"))? as u64 > MAX_BYTES {
        bail!(invalid(title)("is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// Decodes the bytes of `path` as UTF-8, or in the encoding that a byte order mark names.
pub(super) fn text(bytes: &[u8], path: &Path) -> Result<String> {
    let title = if path == Path::new("-") { STDIN.into() } else { path.display().to_string() };
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => bail!(invalid(&title)("is not UTF-8 text; save it as that")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bom_names_the_encoding_and_nothing_else_is_guessed() {
        assert_eq!(text(b"\xff\xfea\0\xf9\x5b", Path::new("f")).unwrap(), "a对");
        for bytes in [&b"a\0b\0"[..], b"\xb6\xd4\xd5\xcb"] {
            assert!(text(bytes, Path::new("f")).unwrap_err().to_string().contains("is not UTF-8"));
        }
        let endless = limited(io::repeat(b'#'), "f").unwrap_err();
        assert_eq!(endless.to_string(), "f: is larger than 1 MiB");
    }
}

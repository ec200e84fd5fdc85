//! Reads a file of tasks or jobs as text, with a size limit.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::error::{ImportError, invalid};

const MAX_BYTES: u64 = 1 << 20;

pub fn file(path: &Path) -> Result<String> {
    let title = path.display().to_string();
    text(File::open(path).with_context(|| format!("cannot read {title}"))?, &title)
}

/// Reads the file, or standard input if `path` is `-`.
pub fn file_or_stdin(path: &Path) -> Result<String> {
    if path != Path::new("-") {
        return file(path);
    } else if io::stdin().is_terminal() {
        bail!(ImportError::Invalid("name a file, or pipe one in".into()));
    }
    text(io::stdin(), "standard input")
}

/// Decodes UTF-8, or the encoding that a byte order mark names.
fn text(source: impl Read, title: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let read = source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    if read.with_context(|| format!("cannot read {title}"))? as u64 > MAX_BYTES {
        bail!(invalid(title)("is larger than 1 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => bail!(invalid(title)("is not UTF-8 text; save it as that")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bom_names_the_encoding_and_nothing_else_is_guessed() {
        assert_eq!(text(&b"\xff\xfea\0\xf9\x5b"[..], "f").unwrap(), "a对");
        for bytes in [&b"a\0b\0"[..], b"\xb6\xd4\xd5\xcb"] {
            assert!(text(bytes, "f").unwrap_err().to_string().contains("is not UTF-8"));
        }
        let endless = text(io::repeat(b'#'), "f").unwrap_err();
        assert_eq!(endless.to_string(), "f: is larger than 1 MiB");
    }
}

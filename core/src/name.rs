//! Names that the `Task` table compares loosely and every other system compares exactly.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::text;

/// A type, mutex or canary version, trimmed and in lower case, so that names which are equal in SQL
/// are equal here.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Name(String);

#[warn(missing_docs)]
impl Name {
    /// Trims `text`, and puts it in lower case.
    pub fn fold(text: &str) -> Self {
        // Map each character to exactly one, so that a normalized name still fits its column.
        Self(text::trim(text).chars().filter_map(|c| c.to_lowercase().next()).collect())
    }

    /// NULL and blank both mean that there is none.
    #[doc(hidden)]
    pub fn optional(text: Option<&str>) -> Option<Self> {
        text.map(Self::fold).filter(|name| !name.0.is_empty())
    }

    /// The normalized text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::fold(&text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Returns 32 hex digits that identify `parts`, for places where the text itself is too long or has
/// forbidden characters.
pub fn digest(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}

/// A number from 0 up to 1 that is always the same for `parts`, and evenly spread.
pub fn share_of(parts: &[&str]) -> f64 {
    let start = u32::from_str_radix(&digest(parts)[..8], 16).unwrap_or_default();
    f64::from(start) / (f64::from(u32::MAX) + 1.0)
}

/// Checks an app's name or a namespace, which become one segment of a queue's name.
pub fn check_segment(text: &str) -> Result<(), String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..=64).contains(&text.len()) && text.chars().all(fits) {
        return Ok(());
    }
    Err(format!("{text:?} must be 1 to 64 letters, digits, `-` or `_`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_padding_do_not_count() {
        assert_eq!(Name::fold(" Billing.Settle\u{3000}"), Name::fold("billing.settle"));
        assert_eq!(Name::optional(Some("  ")), None);
    }

    #[test]
    fn normalizing_never_lengthens_a_name() {
        assert_eq!(Name::fold("İİ").as_str().chars().count(), 2);
    }

    #[test]
    fn a_digest_keeps_its_parts_apart() {
        assert_ne!(digest(&["ab", "c"]), digest(&["a", "bc"]));
    }
}

//! Sizes as users write them: `"512MiB"`, `"512M"`, `"1.5 GB"`.

use std::fmt;
use std::ops::RangeInclusive;

/// All units are powers of 1,024, whether they are written as `M`, `MB` or `MiB`.
const UNITS: [(char, u64); 4] = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30), ('T', 1 << 40)];
const MEMORY: RangeInclusive<Size> = Size(1 << 20)..=Size(1 << 50);

/// A size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    /// Parses an amount of memory.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_within(text, MEMORY)
    }

    pub fn parse_within(text: &str, range: RangeInclusive<Self>) -> Result<Self, String> {
        let (min, max) = range.into_inner();
        let bytes = bytes_of(&text.to_uppercase()).ok_or_else(|| {
            format!(r#"{text:?} is not a size with a unit, such as "512MiB" or "2GiB""#)
        })?;
        match Self(bytes) {
            size if size < min => Err(format!("{text:?} is too small; the minimum is {min}")),
            size if size > max => Err(format!("{text:?} is too large; the maximum is {max}")),
            size => Ok(size),
        }
    }
}

fn bytes_of(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let is_meant = |(letter, _): &(char, u64)| {
        matches!(unit.trim_start().strip_prefix(*letter), Some("" | "B" | "I" | "IB"))
    };
    let (_, bytes) = UNITS.into_iter().find(is_meant)?;
    Some((number.parse::<f64>().ok()? * bytes as f64) as u64)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (letter, unit) =
            UNITS.into_iter().rfind(|(_, unit)| *unit <= self.0).unwrap_or(UNITS[0]);
        write!(f, "{}{letter}iB", (self.0 as f64 / unit as f64 * 100.0).round() / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_mean_the_same() {
        for text in ["1536MiB", "1536Mi", "1536m", "1536 MB", "1.5g", "1572864K"] {
            let size = Size::parse(text).unwrap();
            assert_eq!((size.0, size.to_string().as_str()), (3 << 29, "1.5GiB"), "{text}");
        }
    }

    #[test]
    fn ambiguous_or_out_of_range_sizes_are_rejected() {
        for text in ["512", "-1G", "1,5G", "G", "1.2.3G", "5 megs", "50%", "１G"] {
            assert!(Size::parse(text).unwrap_err().contains("with a unit"), "{text}");
        }
        assert!(Size::parse("0G").unwrap_err().ends_with("the minimum is 1MiB"));
        assert!(Size::parse(&format!("{}T", "9".repeat(400))).unwrap_err().contains("too large"));
    }
}

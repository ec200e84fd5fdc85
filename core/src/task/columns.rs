//! Reading one column's text.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Invalid;
use crate::limits::{self, JSON_BYTES, JSON_DEPTH};
use crate::name::Name;
use crate::{text, time};

/// Returns the trimmed text, or `None` if the column is NULL or blank.
pub(crate) fn filled(column: &Option<String>) -> Option<&str> {
    let text = text::trim(column.as_deref()?);
    (!text.is_empty()).then_some(text)
}

pub(crate) fn check_length(
    column: &'static str,
    text: Option<&str>,
    max: usize,
) -> Result<(), Invalid> {
    match text.and_then(|text| text.chars().nth(max)) {
        Some(_) => Err(Invalid::new(column, format!("is longer than {max} characters"))),
        None => Ok(()),
    }
}

/// Checks a type, mutex or canary version against its column.
pub fn name(column: &'static str, text: Option<&str>, max: usize) -> Result<Option<Name>, Invalid> {
    let Some(name) = Name::optional(text) else { return Ok(None) };
    check_length(column, Some(name.as_str()), max)?;
    if name.as_str().contains(char::is_control) {
        return Err(Invalid::new(column, format!("{:?} holds a control character", name.as_str())));
    }
    Ok(Some(name))
}

/// Checks a `groupId`. It is compared exactly, except for trailing spaces, which MySQL ignores.
pub fn group(text: Option<&str>) -> Result<&str, Invalid> {
    let group = text.unwrap_or_default().trim_end_matches(' ');
    check_no_nul("groupId", group)?;
    check_length("groupId", Some(group), limits::GROUP_CHARS).map(|()| group)
}

/// PostgreSQL's text cannot hold NUL.
pub(super) fn check_no_nul(column: &'static str, text: &str) -> Result<(), Invalid> {
    match text.contains('\0') {
        true => Err(Invalid::new(column, format!("{text:?} must not hold a NUL"))),
        false => Ok(()),
    }
}

pub(super) fn json_text<'a>(
    column: &'static str,
    text: &'a Option<String>,
) -> Result<&'a str, Invalid> {
    // Check before trimming, because the store reads only enough of a large value to show that it
    // is too large.
    if text.as_ref().is_some_and(|text| text.len() > JSON_BYTES) {
        return Err(Invalid::new(column, format!("is larger than {JSON_BYTES} bytes")));
    }
    match filled(text) {
        // Serializers write `null` for a map that is not there.
        None | Some("null") => Ok("{}"),
        Some(text) if limits::depth_of(text) <= JSON_DEPTH => Ok(text),
        Some(_) => Err(Invalid::new(column, format!("is nested deeper than {JSON_DEPTH} levels"))),
    }
}

pub(super) fn check_json<T: DeserializeOwned>(
    column: &'static str,
    text: &str,
) -> Result<(), Invalid> {
    let parsed = serde_json::from_str::<T>(text);
    parsed.map(drop).map_err(|error| Invalid::new(column, text::not_json(text, &error)))
}

/// Returns a column's JSON, which is `{}` if it has none.
pub(crate) fn valid_json<'a>(
    column: &'static str,
    text: &'a Option<String>,
) -> Result<&'a str, Invalid> {
    let json = json_text(column, text)?;
    check_json::<IgnoredAny>(column, json).map(|()| json)
}

pub(super) fn instant(
    column: &'static str,
    text: &Option<String>,
    zone: Offset,
) -> Result<Option<Timestamp>, Invalid> {
    let Some(text) = filled(text) else { return Ok(None) };
    match time::from_column(text, zone) {
        Some(time) if !text.starts_with("0000") && !text.starts_with('-') => Ok(Some(time)),
        _ => Err(Invalid::new(column, format!("{text} is not a date; write a real one, or NULL"))),
    }
}

//! The `redact` setting: the keys whose values are hidden.

use anyhow::Result;
use taskbell_core::redact::RedactedKeys;

use super::section::Section;

pub(super) fn read(section: &mut Section) -> Result<RedactedKeys> {
    let Some(setting) = section.take("redact") else { return Ok(RedactedKeys::default()) };
    if setting.value.clone().into_array().is_ok_and(|list| list.is_empty()) {
        return Ok(RedactedKeys::default());
    }
    let names = setting.list(RedactedKeys::check_name)?;
    // A placeholder would match no key, and so hide nothing.
    names.iter().try_for_each(|name| setting.reject_placeholder(name))?;
    RedactedKeys::from(names).check_count().map_err(|cause| setting.error(cause))
}

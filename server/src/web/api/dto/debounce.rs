//! The query that makes a save of a task a debounced one.

use serde::Deserialize;
use taskbell_core::duration;
use taskbell_core::task::debounce::Debounce;
use utoipa::IntoParams;

use crate::admin::{ApiError, Result};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DebounceQuery {
    /// A quiet time, such as `5s`. The task replaces any with its id, and runs this long after the
    /// last such request. The response is 200.
    debounce: Option<String>,
    /// With `debounce`: the task runs at most this long after the first request of a burst.
    max_wait: Option<String>,
}

impl DebounceQuery {
    pub fn parse(self) -> Result<Option<Debounce>> {
        if self.debounce.is_none() && self.max_wait.is_none() {
            return Ok(None);
        }
        let read = |field, text: Option<String>| {
            let text = text.ok_or_else(|| ApiError::invalid(field, "is missing"))?;
            duration::parse(&text).map_err(|cause| ApiError::invalid(field, cause))
        };
        let quiet = read("debounce", self.debounce)?;
        Ok(Some(Debounce { quiet, max_wait: read("max_wait", self.max_wait)? }))
    }
}

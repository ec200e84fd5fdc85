//! `[apps.<name>.xxl_job]`: which XXL-JOB executors may work for an app.

mod address;

use anyhow::Result;
use taskbell_core::secret::Secret;

pub use self::address::Address;
use self::address::Allowed;
use super::section::Section;
use super::{access, values};

const DEFAULT_SLOTS: u32 = 16;
const MAX_SLOTS: u32 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct XxlJobConfig {
    pub access_token: Secret,
    /// The number of slots of each executor.
    pub slots: usize,
    executors: Vec<Allowed>,
}

impl XxlJobConfig {
    pub(super) fn read(app: &mut Section) -> Result<Option<Self>> {
        let Some(mut section) = app.section("xxl_job")? else { return Ok(None) };
        let access_token = section.secret("access_token", access_token)?;
        let executors = section.list("executors", Allowed::parse)?;
        let slots = section.parse("slots", values::count(MAX_SLOTS))?.unwrap_or(DEFAULT_SLOTS);
        section.finish()?;
        match (access_token, executors) {
            (None, None) => Ok(None),
            (None, _) => Err(section.error("access_token is missing")),
            (_, None) => {
                Err(section.error(r#"executors is missing, such as ["10.0.3.0/24:9999"]"#))
            }
            (Some(access_token), Some(executors)) => {
                Ok(Some(Self { access_token, slots: slots as usize, executors }))
            }
        }
    }

    /// Checks an address against `executors`. This is the only way to get an [`Address`], so the
    /// server cannot call an executor that is not allowed.
    pub fn allow(&self, address: &str) -> Result<Address, String> {
        Address::among(&self.executors, address)
    }
}

fn access_token(text: &str) -> Result<Secret, String> {
    match text.chars().all(|c| c == ' ' || c.is_ascii_graphic()) {
        true => access::shared_token(text),
        false => Err("goes in a header, so it must be ASCII on one line".into()),
    }
}

//! Reads the `JOB_DATA` of a job or trigger.

use std::collections::BTreeMap;

use serde_json::json;
use taskbell_core::task::Invalid;

use crate::import::properties_file;

/// How the output of Java's serialization starts.
const STREAM_MAGIC: [u8; 2] = [0xAC, 0xED];
/// The end of `HashMap`'s class description. The first map in a stream is the `JobDataMap`'s own.
const MAP_START: &[u8] = b"thresholdxp";
/// The load factor, the threshold, a block's header and the capacity come before the map's size.
const BYTES_BEFORE_SIZE: usize = 4 + 4 + 2 + 4;

#[derive(Debug, Default)]
pub struct JobData {
    entries: BTreeMap<String, String>,
    /// It has entries that only Java can read.
    pub is_serialized: bool,
}

impl JobData {
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        if bytes.is_empty() {
            return Ok(Self::default());
        } else if bytes.starts_with(&STREAM_MAGIC) {
            return Ok(Self { is_serialized: !is_empty_map(bytes), ..Self::default() });
        }
        // With `useProperties`, Quartz writes Latin-1 and escapes every other character.
        let entries = properties_file::entries(&encoding_rs::mem::decode_latin1(bytes));
        let entries = entries.map_err(|cause| Invalid::new("JOB_DATA", cause))?;
        Ok(Self { entries: entries.into_iter().collect(), is_serialized: false })
    }

    /// Merges a trigger's data with its job's. As in Quartz, the trigger's wins.
    pub fn over(self, job: &Self) -> Self {
        let mut entries = job.entries.clone();
        entries.extend(self.entries);
        Self { entries, ..self }
    }

    pub fn to_json(&self) -> Option<String> {
        (!self.entries.is_empty()).then(|| json!(self.entries).to_string())
    }
}

/// Without `useProperties`, Quartz serializes even the map of a job that has no data.
fn is_empty_map(stream: &[u8]) -> bool {
    let start = stream.windows(MAP_START.len()).position(|bytes| bytes == MAP_START);
    let size = start.and_then(|start| stream.get(start + MAP_START.len() + BYTES_BEFORE_SIZE..));
    size.is_some_and(|size| size.starts_with(&[0; 4]))
}

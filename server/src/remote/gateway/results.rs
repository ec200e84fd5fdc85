//! The shards' results, in pages, for the after-round handler.

use serde::Serialize;
use taskbell::ShardResult;

use crate::web::api::dto::RawJson;

/// A page ends with the result that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;
/// About the size of an entry without its error and result.
const ENTRY_BYTES: usize = 64;

#[derive(Serialize)]
pub struct Page<'a> {
    results: Vec<Entry<'a>>,
    next: Option<usize>,
}

#[derive(Serialize)]
struct Entry<'a> {
    shard: u32,
    outcome: &'static str,
    error: Option<&'a str>,
    result: Option<RawJson>,
}

pub fn page(shards: &[ShardResult], from: usize) -> Page<'_> {
    let mut results = Vec::new();
    let mut bytes = 0;
    for (index, shard) in shards.iter().enumerate().skip(from) {
        if bytes > PAGE_BYTES {
            return Page { results, next: Some(index) };
        }
        let error = shard.error.as_deref();
        let result: Option<RawJson> = shard.value().ok().flatten();
        bytes += ENTRY_BYTES
            + error.map_or(0, str::len)
            + result.as_ref().map_or(0, |json| json.get().len());
        results.push(Entry { shard: shard.shard, outcome: shard.ended.as_str(), error, result });
    }
    Page { results, next: None }
}

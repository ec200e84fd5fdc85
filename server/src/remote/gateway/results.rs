//! The shards' results, in pages, for the after-round handler.

use serde::Serialize;
use taskbell::ShardResult;

use super::paging::paged;
use crate::web::api::dto::RawJson;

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
    let (results, next) = paged(shards, from, |shard| {
        let error = shard.error.as_deref();
        let result: Option<RawJson> = shard.value().ok().flatten();
        let bytes = error.map_or(0, str::len) + result.as_ref().map_or(0, |json| json.get().len());
        (Entry { shard: shard.shard, outcome: shard.ended.as_str(), error, result }, bytes)
    });
    Page { results, next }
}

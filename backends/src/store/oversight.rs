//! What the server reads and writes beyond the life of a run: searches, statistics and alerts.

mod fold;
mod memos;
mod stats;
mod survey;

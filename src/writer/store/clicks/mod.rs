//! Click counts. They have their own tables, and storing them never takes the feed's lock.
//!
//! `ingest` appends each batch to the `log`. Later, `fold` moves one partition's part of the log into `totals` and
//! `periods`. A reader takes the folded rows and the log in one statement, so it sees each click once.

mod dedup;
mod edits;
mod fold;
mod format;
mod ingest;
mod link_states;
mod log;
mod partitions;
mod periods;
mod rankings;
mod reports;
mod roll_up;
mod summaries;
mod totals;
mod upgrade;

pub use fold::FoldOptions;
pub use ingest::CacheHit;
pub use log::LogRead;
pub use rankings::Ranking;
pub use totals::count_clicks;
pub use upgrade::move_old_clicks;

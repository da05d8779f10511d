//! Reading, writing and searching links.

mod create;
pub mod export;
mod hops;
pub mod idempotency;
pub mod list;
pub mod options;
pub mod paging;
pub mod prefixes;
pub mod read;
pub mod search_index;
pub mod spellings;
mod tombstones;
mod write;

//! Reading, writing and searching links.

mod create;
pub mod export;
pub mod idempotency;
pub mod ids;
pub mod list;
pub mod options;
pub mod paging;
pub mod read;
pub mod search_index;
pub mod spellings;
mod write;

//! The record cache: the popular records of a table that is larger than memory, kept together in anonymous memory.
//!
//! Each shard has its own cache. `arena` is the memory, which any thread reads without a lock. `policy` decides what
//! the cache holds, under the lock that `shard_cache` keeps.
//!
//! A cached record is always the shard's current one, because of two rules. The shard's writer first changes the index
//! and then, under the lock, the cache. A record from the disk is added only if, under the lock, the index still points
//! to it. So whichever of the two takes the lock second sees what the other did.

mod arena;
mod policy;
mod shard_cache;
#[cfg(test)]
mod tests;

pub(super) use arena::{Arena, CopyBuffer};
pub(super) use policy::Origin;
pub use shard_cache::{CacheStats, ShardCache};

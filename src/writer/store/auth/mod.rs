//! Owners, API keys and console sessions.

pub mod keys;
pub mod rate_buckets;
mod sessions;

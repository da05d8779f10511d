//! Owners, API keys and console sessions.

pub mod keys;
mod owners;
pub mod rate_buckets;
mod sessions;

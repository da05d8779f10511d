//! The audit log. Each entry is written in the transaction that makes its change.

mod erase;
mod read;
pub mod scan;
mod write;

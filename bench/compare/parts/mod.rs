//! The parts of the benchmark. Each has a section of docs/performance.md.

pub mod clicks;
pub mod events;
pub mod large;
pub mod latency;
pub mod memory;
pub mod rules;
pub mod stack;
pub mod sweep;
pub mod throughput;
pub mod tls;

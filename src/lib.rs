//! The parts of Carom, shared by its binaries, tests and benchmarks. This is not a stable API.
//!
//! Each module imports only those in the groups above it; `edge` and `writer` never import each other.

pub mod link;

pub mod config;

pub mod wire;

pub mod clicks;
pub mod http;
pub mod routing;
pub mod scoring;
pub mod table;
pub mod tls;
pub mod uring;

pub mod admission;
pub mod client;
pub mod transfer;

pub mod telemetry;

pub mod edge;
pub mod writer;

pub mod supervisor;

pub mod cli;

//! The fetchers, which find the links that a loop cannot find in memory while the requests are parked.
//!
//! `local` reads the table's files, when the table is larger than memory. `writer` is where a bounded edge takes the
//! requests for the codes that its table lacks.

mod local;
mod metrics;
mod writer;

pub use local::start_local_fetchers;
pub use metrics::encode_metrics;
pub use writer::WriterFetches;

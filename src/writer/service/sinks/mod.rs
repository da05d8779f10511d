//! Sinks: managing them, and each writer's clients for them.

mod edges;
mod manage;
mod registry;
mod validate;

pub use edges::wait_for_edges;
pub use manage::SinkService;
pub use registry::{ActiveSink, SinkRegistry};
pub use validate::tag_filter;

//! Sinks: managing them, and each writer's clients for them.

mod manage;
mod registry;
mod validate;

pub use manage::SinkService;
pub use registry::SinkRegistry;

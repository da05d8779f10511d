//! Changes to many links: finding the links, and the jobs that work through them.

pub mod jobs;
pub mod progress;
pub mod selection;

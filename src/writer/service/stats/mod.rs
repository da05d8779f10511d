//! Storing clicks, and reporting on them.

mod folder;
mod ingest;
mod reports;

pub use folder::ClickFolder;
pub use ingest::ClickIngest;
pub use reports::StatsService;

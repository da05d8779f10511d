//! Storing clicks, and reporting on them.

mod assemble;
mod csv;
mod folder;
mod ingest;
mod range;
mod reports;

pub use csv::Csv;
pub use folder::ClickFolder;
pub use ingest::ClickIngest;
pub use reports::StatsService;

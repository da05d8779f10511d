//! Importing links and domains from JSON Lines.

mod checks;
mod completion;
mod domains;
mod importer;
mod merge;
mod validate;

pub use importer::Importer;

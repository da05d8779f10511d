//! Importing links and domains from JSON Lines.

mod checks;
mod completion;
mod domains;
mod importer;
mod merge;
mod own_links;
mod validate;

pub use importer::Importer;

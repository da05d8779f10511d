//! Counting clicks, and keeping the counts until a writer has them. docs/table-format.md gives the bytes.

mod batch;
mod classify;
mod detail;
mod merge;
mod rows;
mod sighting;
mod spool;
mod tally;

pub use batch::{Batch, BatchReader};
pub use classify::Classifier;
pub use detail::{Detail, hour_of, start_of};
pub use rows::{Row, Rows};
pub use sighting::{SIGHTING_BYTES_MAX, SIGHTINGS_BYTES, Sighting};
pub use spool::{Appender, Sealed, Spool};
pub use tally::{TALLY_BYTES, Tally};

//! Counting clicks, and keeping the counts until a writer has them. docs/table-format.md gives the bytes.

mod batch;
mod merge;
mod rows;
mod spool;
mod tally;

pub use batch::{Batch, BatchReader};
pub use rows::{Row, Rows};
pub use spool::{Appender, Sealed, Spool};
pub use tally::{TALLY_BYTES, Tally};

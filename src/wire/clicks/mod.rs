//! Batches of clicks, as an edge spools them and sends them to a writer. docs/table-format.md has the layout.

mod batch;
mod calendar;
mod delivery;
mod detail;
mod detail_rows;
mod partition;
mod rows;

pub use batch::{Batch, BatchKind, BatchReader, BatchWriter};
pub use calendar::{Calendar, HOUR_MAX, hour_from};
pub use delivery::{COUNTED_BEFORE, Clock, Delivery, Stream};
pub use detail::{Detail, hour_of, start_of};
pub use detail_rows::{DetailEntry, DetailRow, as_bytes};
pub use partition::{PARTITIONS, partition_of};
pub use rows::{Row, Rows};

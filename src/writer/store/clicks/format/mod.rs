//! The values that the click tables hold. They are stored, so a change to their encoding needs a migration. No I/O.

mod compression;
mod counts;
mod entry;
mod period;
mod subject;
mod update;

pub use compression::{compress, decompress};
pub use counts::{ClickCounts, EncodedCounts, HourCount, LINKS_DIMENSION, NO_HOUR, NameCount};
pub use entry::{Entry, LogKind, entries};
pub use period::{Period, SubjectClicks, decode_hourly, encode_hourly, merge_by_hour};
pub use subject::{EVERY_OWNER, NO_DOMAIN, Subject};
pub use update::Update;

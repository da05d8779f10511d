//! Counting clicks, and keeping the counts until a writer has them. docs/table-format.md describes the files.

mod agent;
mod classify;
mod countries;
mod details;
mod event;
mod event_spool;
mod merge;
mod spool;
mod tally;

pub use agent::is_person;
pub use classify::Classifier;
pub use countries::{Countries, is_country};
pub use details::DetailWriter;
pub use event::{ClickEvent, EVENT_BUFFER_BYTES, EventEncoder, decode_events};
pub use event_spool::{EventSpool, OutgoingEvents};
pub use merge::sorted_batches;
pub use spool::{Appender, Outgoing, Spool};
pub use tally::{TALLY_BYTES, Tally};

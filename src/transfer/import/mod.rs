//! Reading a file of links as a stream of rows, in memory that does not depend on the file's size.
//!
//! A `Source` decodes the file, `detect` recognises its `Format`, and `read` runs one of the `readers` over it.
//! Readers of named columns pass each record to `record`, which parses its `fields` and `values` into a `Row`.
//! Where rows depend on each other, as their `matcher` shows, `combine` merges them.

mod combine;
mod detect;
mod fields;
mod format;
mod matcher;
mod options;
mod own_columns;
mod products;
mod read;
mod readers;
mod record;
mod row;
mod source;
mod values;

pub use combine::read_combined;
pub use detect::detect;
pub use format::Format;
pub use matcher::Matcher;
pub use options::ReadOptions;
pub use read::read;
pub use row::{FrontPage, PLACEHOLDER_LOSS, ROW_LINKS_MAX, RULES_ONLY, Row};
pub use source::Source;
pub use values::columns::Column;
pub use values::dates::{DateOrder, Dates};

//! Reading the clicks of a range of hours, for reports.
//!
//! A report adds up the rows of its links, so its total equals their sum by construction. If the links are too many,
//! it reads their owner's summaries instead, and only its list of top links is approximate.

mod query;
mod scan;
mod tally;

//! A reader for each family of formats. Each passes rows to a `Sink`, and returns notes on the file as a whole.

pub mod apache;
pub mod delimited;
mod delimited_rows;
pub mod json;
mod netlify;
pub mod nginx;
pub mod redirect_lists;

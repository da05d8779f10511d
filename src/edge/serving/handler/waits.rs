//! What a parked request has learnt by waiting for the feed or for a fetch.

use crate::edge::shared::fetch::{FetchRequest, Source};

/// Whether the table is known to be up to date, as of the time when a request arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    #[default]
    Unknown,
    /// The table has every link that existed when the request arrived.
    Confirmed,
    /// The feed could not be read in time.
    Unconfirmable,
}

/// The result of the fetch that a request has just waited for.
#[derive(Clone, Copy)]
pub enum Fetched<'a> {
    Answered(&'a FetchRequest),
    /// The fetch was refused, or took too long.
    Failed,
}

impl Fetched<'_> {
    pub fn source(self) -> Option<Source> {
        match self {
            Self::Answered(request) => Some(request.source),
            Self::Failed => None,
        }
    }
}

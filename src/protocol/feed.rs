//! The feed: every link's latest version, in the order of their revisions.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::link::Domain;
use crate::table::Cursor;

/// The status with which a writer says that its database is not the one that the cursor came from.
pub const DIVERGED_STATUS: u16 = 409;
/// The status with which it says that the edge should build a new table from the start of the feed.
pub const START_OVER_STATUS: u16 = 410;

#[derive(Debug, Serialize, Deserialize)]
pub struct FeedRequest {
    /// Stays the same for as long as the edge keeps its table.
    pub id: String,
    pub name: String,
    pub cursor: Cursor,
    pub is_synced: bool,
    /// The read is for shards that are being rebuilt beside those in use.
    pub is_refill: bool,
}

/// On the wire a page is this header's length (32 bits), the header in JSON, and then records as the table has them.
#[derive(Debug, Serialize, Deserialize)]
pub struct PageHeader {
    /// Where to go on from, once the page is applied.
    pub cursor: Cursor,
    /// Whether the page ends with everything that was committed before it was asked for.
    pub complete: bool,
    /// The domains that have changed since the request's cursor.
    pub domains: Vec<Domain>,
}

impl PageHeader {
    pub fn encode(&self, records: &[u8]) -> Vec<u8> {
        let header = serde_json::to_vec(self).expect("a header is plain data");
        [&(header.len() as u32).to_le_bytes()[..], &header, records].concat()
    }

    /// A page's header and its records.
    pub fn decode(page: &[u8]) -> anyhow::Result<(Self, &[u8])> {
        let parts =
            page.split_first_chunk().and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
        let (header, records) = parts.context("the answer is not a page of the feed")?;
        Ok((serde_json::from_slice(header).context("the feed's page has a malformed header")?, records))
    }
}

//! The feed: every link's latest version, in the order of their revisions.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cursor::Cursor;
use super::fetch::{BoundedPage, BoundedRequest, EdgeUsage};
use super::role::Role;
use crate::link::Domain;
use crate::link::time::Time;

/// Increase this when records gain information that unchanged links need too. An edge whose records came in an older
/// format reads them all again. 0.1.0 sends no number, which counts as 0.
pub const FORMAT: u32 = 1;

/// The status with which a writer says that its database is not the one that the cursor came from.
pub const DIVERGED_STATUS: u16 = 409;
/// The status with which a writer says that the edge should build a new table from the start of the feed.
pub const START_OVER_STATUS: u16 = 410;

#[derive(Debug, Serialize, Deserialize)]
pub struct FeedRequest {
    /// The edge's id. It stays the same for as long as the edge keeps its table.
    pub id: String,
    pub name: String,
    pub cursor: Cursor,
    pub is_synced: bool,
    /// The read is for shards that are being rebuilt beside those in use.
    pub is_refill: bool,
    /// The edge has every change to a domain up to this revision, or up to its cursor if that is later. 0.1.0 does not
    /// say, and gets all the domains after its cursor in each page.
    pub domains_rev: Option<u64>,
    /// Present if the edge holds only some of the links.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounded: Option<BoundedRequest>,
    /// 0.1.0 does not say.
    pub usage: Option<EdgeUsage>,
}

impl FeedRequest {
    /// Whether the read asks for no changes. Its cursor is then that of a page which the edge may not have applied yet.
    pub fn only_fetches(&self) -> bool {
        self.bounded.as_ref().is_some_and(|bounded| !bounded.wants_changes)
    }
}

/// On the wire a page is this header's length (32 bits), the header in JSON, and then records as the table has them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PageHeader {
    /// The cursor for the next request, once this page has been applied.
    pub cursor: Cursor,
    /// Whether the edge, with this page, has everything that was committed before its request.
    pub complete: bool,
    /// The domains that have changed since the request's cursor.
    pub domains: Vec<Domain>,
    /// The revision of the last of `domains`, for the next request.
    #[serde(default)]
    pub domains_rev: u64,
    /// More domains have changed than fit. They come before any link, so the page has nothing else.
    #[serde(default)]
    pub has_more_domains: bool,
    #[serde(default)]
    pub format: u32,
    #[serde(default)]
    pub entries: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounded: Option<BoundedPage>,
}

/// An owner, a key or a blocklist entry. An edge stores it only so that it can be recovered after a database restore.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = FeedEntry)]
pub struct Entry {
    pub name: String,
    pub rev: u64,
    pub changed_at: Time,
    /// JSON, exactly as it was signed.
    pub value: String,
    pub signature: String,
}

/// Owners and domains go by their names here, because a restored database gives out the same ids again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum EntryValue {
    Owner { id: i64, name: String },
    Key(KeyEntry),
    Block(BlockEntry),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyEntry {
    pub id: i64,
    #[serde(with = "hex")]
    pub sha256: Vec<u8>,
    pub role: Role,
    pub owner: String,
    pub rate: Option<u32>,
    pub quota: Option<u32>,
    pub domains: Option<Vec<String>>,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
    pub name: Option<String>,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockEntry {
    #[serde(with = "hex")]
    pub hash: Vec<u8>,
    pub entry: String,
    pub reason: Option<String>,
    pub removed: bool,
}

impl EntryValue {
    /// Of two values with one name, the later replaces the earlier.
    pub fn name(&self) -> String {
        match self {
            Self::Owner { id, .. } => format!("owner/{id}"),
            Self::Key(key) => format!("key/{}", hex::encode(&key.sha256)),
            Self::Block(block) => format!("block/{}", hex::encode(&block.hash)),
        }
    }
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
        let (header, records) = parts.context("the response is not a page of the feed")?;
        Ok((serde_json::from_slice(header).context("the feed's page has a malformed header")?, records))
    }

    /// A page's header, the records that have changed, and the records that a bounded edge has asked for.
    pub fn decode_with_fetched(page: &[u8]) -> anyhow::Result<(Self, &[u8], &[u8])> {
        let (header, records) = Self::decode(page)?;
        let fetched_bytes = header.bounded.map_or(0, |page| page.fetched_bytes);
        let changes_bytes = records.len().checked_sub(fetched_bytes).context("the feed's page is cut short")?;
        Ok((header, &records[..changes_bytes], &records[changes_bytes..]))
    }
}

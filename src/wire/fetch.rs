//! What a bounded edge adds to its reads of the feed, and how it asks which links are the most clicked.

use serde::{Deserialize, Serialize};

use crate::link::DomainId;

/// Lists the most clicked links, for an edge that is warming up.
pub const CLICKED_PATH: &str = "/edge/v1/clicked";

/// The most codes that one read may look up. A code that is wanted in any case counts once for each case that is tried.
pub const LOOKUPS_MAX: usize = 40_000;
/// Click counts are grouped into levels by their number of binary digits.
pub const CLICK_LEVELS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WantedCode(pub DomainId, pub String);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub exact: Vec<WantedCode>,
    /// Codes with their case folded. Each asks for every link whose code folds to it.
    pub any_case: Vec<WantedCode>,
}

/// Part of a bounded edge's `FeedRequest`. If the request's cursor is at 0, the edge gets only the domains, and a
/// cursor at the head of the feed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BoundedRequest {
    /// False while the edge is still storing the last page. The read then only fetches, and leaves the cursor alone.
    pub wants_changes: bool,
    /// The edge lacks the entries between this revision and its cursor.
    pub entries_after: Option<u64>,
    pub wanted: Wanted,
}

/// Part of the `PageHeader` for a bounded edge. A writer that cannot fetch, such as 0.1.0, leaves it out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BoundedPage {
    /// This many bytes at the end of the page's records are the wanted links. They were read after the others.
    pub fetched_bytes: usize,
    /// Whether every wanted link that exists is among them. If not, the others say nothing.
    pub has_all_wanted: bool,
    /// For the next request, once this page has been applied.
    pub entries_after: Option<u64>,
}

/// How an edge has answered requests since it started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct EdgeUsage {
    pub is_bounded: bool,
    pub hits: u64,
    pub fetches: u64,
    pub evictions: u64,
    /// Whether it can tell a visitor's country, which rules may depend on.
    pub knows_countries: bool,
}

/// Asks for the next page of click totals, in the order of their codes.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClickedRequest {
    pub after: Option<WantedCode>,
    /// The page lists the links of this level and above.
    pub level_min: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ClickedPage {
    /// How many of the page's links are at each level, whether they are listed or not.
    pub links_by_level: [u32; CLICK_LEVELS],
    /// Each link with its level.
    pub links: Vec<(WantedCode, usize)>,
    /// `None` on the last page.
    pub next: Option<WantedCode>,
    /// The mean size of the newest links' records. Only the first page has it.
    pub record_bytes: Option<usize>,
}

/// 0 for no clicks, 1 for one click, 2 for two or three, and so on.
pub fn click_level(clicks: u64) -> usize {
    ((u64::BITS - clicks.leading_zeros()) as usize).min(CLICK_LEVELS - 1)
}

//! Reads the feed, a page at a time, for the edges that replicate it.

use super::feed_records::LinkRows;
use super::fetch::Lookups;
use super::pools::Store;
use super::postgres::{Connection, Param, StoreError};
use super::replica_set::ReadKind;
use super::transaction::read_head;
use super::{domains, feed_entries};
use crate::wire::feed::{FORMAT, FeedRequest, PageHeader};
use crate::wire::fetch::{BoundedPage, BoundedRequest};
use crate::wire::record::Records;
use crate::wire::{Cursor, FeedHead};

const PAGE_LINKS_MAX: usize = 20_000;
/// Visitors wait for a bounded edge's reads, so its pages are short.
const BOUNDED_PAGE_LINKS_MAX: usize = 2_000;
/// A bounded edge is sent a new link only if the link is within this many revisions of the head. So it catches up with
/// the edits of the links that it holds far faster than links can be created.
const NEW_REVS_MAX: u64 = 20_000;
/// How many older revisions one page searches for edits.
const EDIT_SEARCH_REVS: u64 = 50_000;

/// Why a cursor cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CursorMismatch {
    /// The cursor's commit is older than any that `feed_heads` still has.
    Forgotten,
    /// The cursor's commit is not in this database's history, as after a restore.
    Ahead,
    /// The cursor is from another installation.
    Foreign,
}

/// A page of the feed, whose entries are not signed yet.
pub struct FeedPage {
    pub header: PageHeader,
    pub records: Vec<u8>,
}

impl FeedPage {
    /// A page with no changes, which leaves the edge at `cursor`.
    fn empty(cursor: Cursor, complete: bool) -> Self {
        Self { header: PageHeader { cursor, complete, format: FORMAT, ..PageHeader::default() }, records: Vec::new() }
    }
}

/// Which of the links after the cursor a page has.
enum Scan {
    All {
        links_max: usize,
    },
    /// What `All` finds, read already.
    Found(LinkRows, u64),
    /// Those that have been edited, up to this revision.
    Edited {
        until_rev: u64,
    },
    /// Neither links nor entries. The cursor goes straight to the head.
    Nothing,
}

impl Store {
    /// Reads the changes that follow an edge's cursor, or says why the edge cannot continue from that cursor. `lookups`
    /// is what a bounded edge wants fetched.
    pub async fn feed_page(
        &self,
        edge: &FeedRequest,
        lookups: &Lookups,
    ) -> Result<Result<FeedPage, CursorMismatch>, StoreError> {
        let mut connection = self.feed.get().await?;
        let start =
            if edge.only_fetches() { peek_head(&mut connection).await? } else { read_head(&mut connection).await? };
        if let Some(mismatch) = find_mismatch(&mut connection, edge.cursor, start).await? {
            return Ok(Err(mismatch));
        }

        let page = match &edge.bounded {
            None if is_downloading(edge, start) => self.download(connection, edge, start).await?,
            None => read_changes(&mut connection, edge, start, Scan::All { links_max: PAGE_LINKS_MAX }).await?,
            Some(bounded) => {
                let mut page = read_for_bounded_edge(&mut connection, edge, bounded, start).await?;
                // These are read last, so any later edit of them has a revision that is beyond the page's cursor.
                if let Some(part) = page.header.bounded.as_mut().filter(|_| !page.header.has_more_domains) {
                    let Fetched { records, has_all_wanted } = self.fetch(connection, lookups, start).await?;
                    (part.has_all_wanted, part.fetched_bytes) = (has_all_wanted, records.len());
                    page.records.extend(records);
                }
                page
            }
        };
        Ok(Ok(page))
    }

    /// A page whose links may come from a replica. The heads, domains and entries are the primary's.
    async fn download(&self, primary: Connection, edge: &FeedRequest, start: FeedHead) -> Result<FeedPage, StoreError> {
        let after = edge.cursor.rev as i64;
        let read = |mut connection| async move {
            LinkRows::read_after(&mut connection, after, start.rev, PAGE_LINKS_MAX).await
        };
        // Even a page that stops short of the head lacks the links that a later commit has edited.
        let (links, end_rev) = self.read_links_at(primary, ReadKind::Sync, start, read, |_| true).await?;
        read_changes(&mut self.feed.get().await?, edge, start, Scan::Found(links, end_rev)).await
    }

    async fn fetch(&self, primary: Connection, lookups: &Lookups, start: FeedHead) -> Result<Fetched, StoreError> {
        if lookups.is_empty() {
            return Ok(Fetched { records: Vec::new(), has_all_wanted: true });
        }

        let read = |mut connection| async move {
            let mut records = Vec::new();
            let has_all_wanted = lookups.read(&mut connection, &mut records).await?;
            Ok(Fetched { records, has_all_wanted })
        };
        // A code never loses its row, and each edit raises a row's revision. So if no row is newer than the head, the
        // answer is exactly what the primary held at the head.
        let has_newer_row =
            |fetched: &Fetched| Records::new(&fetched.records).any(|(record, _)| record.rev > start.rev);
        self.read_links_at(primary, ReadKind::Fetch, start, read, has_newer_row).await
    }
}

struct Fetched {
    records: Vec<u8>,
    has_all_wanted: bool,
}

/// Whether the page is part of a download of all links, which no visitor is waiting for. Misses wait for the last page
/// of a refill.
fn is_downloading(edge: &FeedRequest, head: FeedHead) -> bool {
    let revs_behind = head.rev.saturating_sub(edge.cursor.rev);
    if edge.is_refill { revs_behind > PAGE_LINKS_MAX as u64 } else { !edge.is_synced && revs_behind > 0 }
}

/// The newest commit that is visible, without waiting for one that is in progress. No cursor may move to it.
async fn peek_head(connection: &mut Connection) -> Result<FeedHead, StoreError> {
    let sql = "SELECT (SELECT id FROM installation), rev, nonce FROM feed_heads ORDER BY rev DESC LIMIT 1";
    let row = connection.query(sql, &[]).await?.remove(0);
    Ok(FeedHead { installation: row.get(0), rev: row.get::<_, i64>(1) as u64, nonce: row.get(2) })
}

async fn find_mismatch(
    connection: &mut Connection,
    cursor: Cursor,
    head: FeedHead,
) -> Result<Option<CursorMismatch>, StoreError> {
    let Some(seen) = cursor.latest_head.filter(|&seen| seen != head) else { return Ok(None) };
    if seen.installation != head.installation {
        return Ok(Some(CursorMismatch::Foreign));
    }

    let sql = "SELECT EXISTS (SELECT FROM feed_heads WHERE rev = $1 AND nonce = $2), $1 < min(rev) FROM feed_heads";
    let row = connection.query(sql, &[&(seen.rev as i64), &seen.nonce]).await?.remove(0);
    if row.get(0) {
        return Ok(None);
    }
    Ok(Some(if row.get(1) { CursorMismatch::Forgotten } else { CursorMismatch::Ahead }))
}

fn is_at(cursor: Cursor, head: FeedHead) -> bool {
    cursor.latest_head == Some(head) && cursor.rev == head.rev
}

async fn read_for_bounded_edge(
    connection: &mut Connection,
    edge: &FeedRequest,
    bounded: &BoundedRequest,
    start: FeedHead,
) -> Result<FeedPage, StoreError> {
    let cursor = edge.cursor;
    let new_after_rev = start.rev.saturating_sub(NEW_REVS_MAX);
    let scan = if cursor.rev == 0 {
        Scan::Nothing
    } else if cursor.rev < new_after_rev {
        // The search ends well inside the new revisions, or a moving head would keep the edge just outside them.
        Scan::Edited { until_rev: (cursor.rev + EDIT_SEARCH_REVS).min(new_after_rev + NEW_REVS_MAX / 2) }
    } else {
        Scan::All { links_max: BOUNDED_PAGE_LINKS_MAX }
    };

    let mut page = FeedPage::empty(cursor, is_at(cursor, start));
    if bounded.wants_changes {
        page = read_changes(connection, edge, start, scan).await?;
    } else if !page.header.complete {
        // The edge must have a changed domain before it can tell which link a request names.
        let changed = domains::for_feed(connection, cursor.rev, Some(edge.domains_rev.unwrap_or(0))).await?;
        page.header.has_more_domains = !changed.domains.is_empty();
    }

    let mut part = BoundedPage { entries_after: bounded.entries_after, ..BoundedPage::default() };
    if !page.header.has_more_domains
        && let Some(after) = bounded.entries_after.filter(|_| bounded.wants_changes && cursor.rev > 0)
    {
        let earlier = feed_entries::page(connection, (after as i64).saturating_add(1)..=cursor.rev as i64).await?;
        page.header.entries.extend(earlier.entries);
        part.entries_after = earlier.cut_at;
    }
    page.header.bounded = Some(part);
    Ok(page)
}

async fn read_changes(
    connection: &mut Connection,
    edge: &FeedRequest,
    start: FeedHead,
    scan: Scan,
) -> Result<FeedPage, StoreError> {
    let cursor = edge.cursor;
    if is_at(cursor, start) {
        return Ok(FeedPage::empty(cursor, true));
    }

    let (after, has_entries) = (cursor.rev as i64, !matches!(scan, Scan::Nothing));
    let (links, end_rev) = match scan {
        Scan::All { links_max } => LinkRows::read_after(connection, after, start.rev, links_max).await?,
        Scan::Found(links, end_rev) => (links, end_rev),
        Scan::Edited { until_rev } => {
            let condition = "rev > $1 AND rev <= $2 AND rev <> seq";
            let params: [&dyn Param; _] = [&after, &(until_rev as i64)];
            (LinkRows::read(connection, condition, "ORDER BY rev", &params, BOUNDED_PAGE_LINKS_MAX).await?, until_rev)
        }
        Scan::Nothing => (LinkRows::default(), start.rev),
    };

    // Domains are read after links, so that every link's domain is included.
    let changed = domains::for_feed(connection, cursor.rev, edge.domains_rev).await?;
    let domains_rev = changed.last_rev() as u64;
    let domains = changed.domains.into_iter().map(|stored| stored.domain).collect();
    let mut header = PageHeader { domains, domains_rev, format: FORMAT, ..PageHeader::default() };
    if changed.has_more {
        header.cursor = Cursor { latest_head: Some(read_head(connection).await?), ..cursor };
        header.has_more_domains = true;
        return Ok(FeedPage { header, records: Vec::new() });
    }

    let mut reached = if links.is_cut_short { links.last_rev().min(end_rev) } else { end_rev };
    header.complete = !links.is_cut_short && end_rev == start.rev;
    if has_entries {
        let entries = feed_entries::page(connection, after + 1..=reached as i64).await?;
        header.entries = entries.entries;
        header.complete &= entries.cut_at.is_none();
        reached = entries.cut_at.unwrap_or(reached);
    }
    let latest_head = if links.last_rev().max(domains_rev) > start.rev { read_head(connection).await? } else { start };
    header.cursor = Cursor { rev: reached, latest_head: Some(latest_head) };

    let mut records = Vec::new();
    links.encode(&mut records, |_, _| true);
    Ok(FeedPage { header, records })
}

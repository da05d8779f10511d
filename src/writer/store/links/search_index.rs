//! The index of words that tells a search which blocks of links to read.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;
use tokio_postgres::Row;

use super::list::{LABELS, LinkFilter, LinkText, TEXT_BYTES};
use super::paging::LinkScan;
use crate::link::DomainId;
use crate::wire::api::LinkState;
use crate::writer::model::OwnerId;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

/// A block holds the links with this many consecutive values of `seq`.
pub const BLOCK_SEQS: i64 = 256;
/// If the index is more revisions behind than this, listing the blocks with unindexed changes takes too long.
const BACKLOG_REVS_MAX: i64 = 100_000;
/// A wildcard that matches every word. It is stored for a block that has too many words to index.
const ANY_WORD: &str = "#any";

/// A link that changed after `indexed_rev`.
pub struct UnindexedChange {
    pub rev: i64,
    pub block: i64,
    /// The link's block already has this change, because an earlier change caused the block to be rebuilt.
    pub is_indexed: bool,
    /// The index has an older version of the link.
    pub replaces_indexed_link: bool,
}

pub struct UnindexedChanges {
    pub changes: Vec<UnindexedChange>,
    /// No change up to this revision is left out.
    pub through_rev: i64,
}

/// A link as the index needs it.
pub struct IndexableLink {
    pub text: Option<LinkText>,
    /// Index terms such as `#owner7` for the link's owner, domain, tags and flags. See `LinkFilter::marks`.
    pub marks: Vec<String>,
    pub starts_at: Option<Timestamp>,
    /// In the past if the link has used up its clicks.
    pub expires_at: Option<Timestamp>,
}

/// The index's row for one block.
#[derive(Default)]
pub struct IndexBlock {
    pub block: i64,
    /// `None` if the block has too many words to index.
    pub words: Option<HashSet<String>>,
    pub marks: HashSet<String>,
    pub earliest_expiry: Option<Timestamp>,
    pub latest_start: Option<Timestamp>,
}

impl IndexBlock {
    fn joined_words(&self) -> String {
        let mut all: Vec<&str> = self.marks.iter().chain(self.words.iter().flatten()).map(String::as_str).collect();
        if self.words.is_none() {
            all.push(ANY_WORD);
        }
        all.join(" ")
    }
}

fn tag_term(tag: &str) -> String {
    format!("#tag{:x}", xxhash_rust::xxh3::xxh3_64(tag.as_bytes()))
}

impl LinkFilter {
    fn marks(&self) -> impl Iterator<Item = String> {
        let flag = self
            .state
            .filter(|state| matches!(state, LinkState::Disabled | LinkState::Blocked))
            .map(|state| format!("#{state}"));
        let [owner, domain] = [
            self.owner.map(|owner| format!("#owner{}", owner.0)),
            self.domain.map(|domain| format!("#domain{}", domain.0)),
        ];
        [owner, domain, self.tag.as_deref().map(tag_term), flag].into_iter().flatten()
    }
}

fn indexable_link_of(row: &Row) -> IndexableLink {
    let owner_and_domain = LinkFilter {
        owner: Some(OwnerId(row.get("owner_id"))),
        domain: Some(DomainId(row.get::<_, i32>("domain_id") as u32)),
        ..LinkFilter::default()
    };
    let mut marks: Vec<String> = owner_and_domain.marks().collect();
    marks.extend(row.get::<_, Option<Vec<&str>>>("tags").into_iter().flatten().map(tag_term));
    for (flag, state) in [("disabled", LinkState::Disabled), ("blocked", LinkState::Blocked)] {
        if row.get(flag) {
            marks.push(format!("#{state}"));
        }
    }
    IndexableLink {
        text: LinkText::read(row),
        marks,
        starts_at: row.get("starts_at"),
        expires_at: row.get("expires_at"),
    }
}

impl Store {
    /// The newest blocks, up to `last`, that may have a match: a link that passes the filter and has a word beginning
    /// with each of `prefixes`. Blocks with changes that are not indexed yet are always included.
    ///
    /// Returns `None` if the index is too far behind to help, as it is while it is first built.
    pub async fn candidate_blocks(
        &self,
        filter: &LinkFilter,
        prefixes: &[&str],
        last: i64,
        limit: i64,
    ) -> Result<Option<Vec<i64>>, StoreError> {
        // The index leaves out deleted links.
        if filter.is_for_deleted() {
            return Ok(None);
        }

        // Words have no ASCII punctuation, so they need no escaping inside the quotes.
        let mut terms: Vec<String> = filter.marks().map(|mark| format!("'{mark}'")).collect();
        terms.extend(prefixes.iter().map(|prefix| format!("('{prefix}':* | '{ANY_WORD}')")));
        let query = terms.join(" & ");

        let mut connection = self.requests.get().await?;
        // `indexed_rev` is read first and passed as a value, so that the planner knows how few links come after it.
        let sql = "SELECT indexed_rev, (SELECT coalesce(max(rev), 0) FROM links) FROM installation";
        let row = connection.query(sql, &[]).await?.remove(0);
        let (indexed_rev, newest_rev): (i64, i64) = (row.get(0), row.get(1));
        if newest_rev - indexed_rev > BACKLOG_REVS_MAX {
            return Ok(None);
        }

        let sql = format!(
            "(SELECT block + 0 AS block FROM search_blocks WHERE block + 0 <= $5 AND ($1 = '' OR words @@ $1::tsquery)
                  AND (NOT $2 OR earliest_expiry <= now()) AND (NOT $3 OR latest_start > now()) ORDER BY 1 DESC LIMIT $6)
             UNION (SELECT DISTINCT seq / {BLOCK_SEQS} FROM links WHERE rev > $4 AND seq / {BLOCK_SEQS} <= $5)
             ORDER BY block DESC LIMIT $6"
        );
        let [expired, scheduled] = [LinkState::Expired, LinkState::Scheduled].map(|state| filter.state == Some(state));
        // The planner ignores the cost of decompressing each row's words, so it would choose to scan every row. These
        // settings rule out a sequential scan, and `block + 0` rules out a scan of the primary key.
        connection
            .begin(
                "SET LOCAL citus.propagate_set_commands = 'local';
                 SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off;",
            )
            .await?;
        let rows =
            connection.query(&sql, &[&query.as_str(), &expired, &scheduled, &indexed_rev, &last, &limit]).await?;
        connection.commit("").await?;
        Ok(Some(column(&rows, |row| row.get(0))))
    }

    /// The index has every change up to this revision.
    pub async fn indexed_rev(&self) -> Result<i64, StoreError> {
        Ok(self.jobs.query("SELECT indexed_rev FROM installation", &[]).await?[0].get(0))
    }

    /// The next changes after `revs.start`, going no further than `revs.end`. There are at most `limit`.
    pub async fn unindexed_changes(&self, revs: Range<i64>, limit: i64) -> Result<UnindexedChanges, StoreError> {
        let mut connection = self.jobs.get().await?;
        let scan = LinkScan { column: "rev", condition: "true", bytes: "0", links_max: limit, bytes_target: 1 };
        let through_rev = scan.page_end(&mut connection, revs.clone()).await?;

        let sql = "SELECT rev, seq FROM links WHERE rev > $1 AND rev <= $2 ORDER BY rev";
        let links = connection.query(sql, &[&revs.start, &through_rev]).await?;
        let blocks: HashSet<i64> = links.iter().map(|row| row.get::<_, i64>(1) / BLOCK_SEQS).collect();

        let sql = "SELECT block, built_rev FROM search_blocks WHERE block = ANY ($1)";
        let rows = connection.query(sql, &[&Vec::from_iter(blocks)]).await?;
        let built_revs: HashMap<i64, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();

        let changes = column(&links, |row| {
            let (rev, seq): (i64, i64) = (row.get(0), row.get(1));
            let built_rev = built_revs.get(&(seq / BLOCK_SEQS)).copied().unwrap_or(0);
            UnindexedChange {
                rev,
                block: seq / BLOCK_SEQS,
                is_indexed: rev <= built_rev,
                replaces_indexed_link: seq <= built_rev && built_rev < rev,
            }
        });
        Ok(UnindexedChanges { changes, through_rev })
    }

    /// The block's links that were created up to revision `head`. If their text adds up to more than `text_bytes`, they
    /// are all returned without text.
    pub async fn links_of_block(
        &self,
        block: i64,
        head: i64,
        text_bytes: i64,
    ) -> Result<Vec<IndexableLink>, StoreError> {
        let sql = format!(
            "SELECT owner_id, domain_id, tags, disabled, blocked, starts_at,
                 CASE WHEN clicks_used >= max_clicks THEN 'epoch' ELSE expires_at END AS expires_at,
                 CASE WHEN fits THEN long_url END AS destination, CASE WHEN fits THEN {LABELS} END AS labels
             FROM (SELECT *, sum({TEXT_BYTES}) OVER () <= $3 AS fits FROM links WHERE seq BETWEEN $1 AND $2 AND NOT deleted) AS block"
        );
        let (first, last) = (block * BLOCK_SEQS, head.min((block + 1) * BLOCK_SEQS - 1));
        Ok(column(&self.jobs.query(&sql, &[&first, &last, &text_bytes]).await?, indexable_link_of))
    }

    /// Replaces these blocks' rows, and advances `indexed_rev` from `revs.start` to `revs.end` unless another writer has
    /// advanced it first. The rows must include every change up to `built_rev`.
    pub async fn put_index_blocks(
        &self,
        revs: Range<i64>,
        built_rev: i64,
        entries: &[IndexBlock],
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO search_blocks (block, built_rev, earliest_expiry, latest_start, words)
                   SELECT block, $1, expiry, start, array_to_tsvector(string_to_array(words, ' '))
                   FROM unnest($2, $3, $4, $5) AS given (block, expiry, start, words) ORDER BY block
                   ON CONFLICT (block) DO UPDATE SET (built_rev, earliest_expiry, latest_start, words) =
                       (excluded.built_rev, excluded.earliest_expiry, excluded.latest_start, excluded.words)
                   WHERE search_blocks.built_rev < excluded.built_rev";
        let blocks = column(entries, |entry| entry.block);
        let expiries = column(entries, |entry| entry.earliest_expiry);
        let starts = column(entries, |entry| entry.latest_start);
        let words = column(entries, IndexBlock::joined_words);
        self.jobs.commit(sql, &[&built_rev, &blocks, &expiries, &starts, &words]).await?;

        // This is a second commit, because on Citus one commit could show the new position before the rows.
        let sql = "UPDATE installation SET indexed_rev = $2 WHERE indexed_rev = $1";
        self.jobs.query(sql, &[&revs.start, &revs.end]).await.map(drop)
    }
}

//! Reading links a page at a time, and the index of words that tells a search which blocks of them to read.

use std::ops::Range;

use jiff::Timestamp;

use super::links::{WITH_CLICKS, column};
use super::{OwnerId, Store, StoreError, StoredLink};
use crate::link::DomainId;
use crate::protocol::api::LinkState;

/// A block is this many values of `seq`.
pub const BLOCK_SEQS: i64 = 256;
/// What a search looks in. A destination's tail is mostly tracking, and may be very long.
const TEXT: &str = "concat_ws(' ', code, left(long_url, 1000), title, array_to_string(tags, ' '))";

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub owner: Option<OwnerId>,
    pub domain: Option<DomainId>,
    pub tag: Option<String>,
    pub state: Option<LinkState>,
}

/// A link that has been looked at, and its text if it passes the filter.
pub struct Candidate {
    pub seq: i64,
    pub text: Option<String>,
}

/// A link as the index needs it.
pub struct Indexable {
    pub rev: i64,
    pub block: i64,
    pub text: String,
    /// Its owner, domain, tags and flags, as the words that `Filter::marks` asks for.
    pub marks: Vec<String>,
    pub starts_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct BlockWords {
    pub words: std::collections::HashSet<String>,
    pub earliest_expiry: Option<Timestamp>,
    pub latest_start: Option<Timestamp>,
}

fn tag_mark(tag: &str) -> String {
    format!("#tag{:x}", xxhash_rust::xxh3::xxh3_64(tag.as_bytes()))
}

impl Filter {
    fn marks(&self) -> impl Iterator<Item = String> {
        let flag = self
            .state
            .filter(|state| matches!(state, LinkState::Disabled | LinkState::Blocked))
            .map(|state| format!("#{state}"));
        let [owner, domain] = [
            self.owner.map(|owner| format!("#owner{}", owner.0)),
            self.domain.map(|domain| format!("#domain{}", domain.0)),
        ];
        [owner, domain, self.tag.as_deref().map(tag_mark), flag].into_iter().flatten()
    }
}

impl Store {
    /// Looks at up to `limit` links in `ranges`, which descend, newest first.
    pub async fn candidates(
        &self,
        filter: &Filter,
        ranges: &[Range<i64>],
        limit: i64,
    ) -> Result<Vec<Candidate>, StoreError> {
        let sql = format!(
            "SELECT link.* FROM unnest($1, $2) AS range (low, high), LATERAL (
                 SELECT seq, CASE WHEN ($4 IS NULL OR domain_id = $4) AND ($5 IS NULL OR $5 = ANY (tags)) AND ($6 IS NULL OR $6 = CASE
                     WHEN blocked THEN 'blocked' WHEN disabled THEN 'disabled' WHEN expires_at <= now() THEN 'expired'
                     WHEN starts_at > now() THEN 'scheduled' ELSE 'active' END) THEN {TEXT} END
                 FROM links WHERE NOT deleted AND seq >= low AND seq < high AND ($3 IS NULL OR owner_id = $3)
                 ORDER BY seq DESC LIMIT $7) AS link"
        );
        let (lows, highs, state) = (
            column(ranges, |range| range.start),
            column(ranges, |range| range.end),
            filter.state.map(|state| state.to_string()),
        );
        let (owner, domain) = (filter.owner.map(|owner| owner.0), filter.domain.map(|domain| domain.0 as i32));
        let rows = self
            .calls
            .query(&sql, &[&lows, &highs, &owner, &domain, &filter.tag.as_deref(), &state.as_deref(), &limit])
            .await?;
        let mut candidates = column(&rows, |row| Candidate { seq: row.get(0), text: row.get(1) });
        candidates.sort_by_key(|candidate| -candidate.seq);
        Ok(candidates)
    }

    /// The newest blocks, up to `last`, that may hold a link which passes the filter and has words that begin with
    /// each of `prefixes`. Those with changes that the index has yet to take in are among them.
    pub async fn promising_blocks(
        &self,
        filter: &Filter,
        prefixes: &[&str],
        last: i64,
        limit: i64,
    ) -> Result<Vec<i64>, StoreError> {
        // Words are letters and digits, so they need no escaping inside the quotes.
        let terms =
            filter.marks().map(|mark| format!("'{mark}'")).chain(prefixes.iter().map(|prefix| format!("'{prefix}':*")));
        let query = terms.collect::<Vec<_>>().join(" & ");
        let mut connection = self.calls.get().await?;
        // Read first and passed as a value, so that the planner knows how few links lie beyond it.
        let indexed_rev: i64 = connection.query("SELECT indexed_rev FROM installation", &[]).await?[0].get(0);
        let sql = format!(
            "SELECT * FROM (
                 SELECT block FROM link_words WHERE ($1 = '' OR words @@ $1::tsquery)
                     AND (NOT $2 OR earliest_expiry <= now()) AND (NOT $3 OR latest_start > now())
                 UNION SELECT seq / {BLOCK_SEQS} FROM links WHERE rev > $4
             ) AS blocks WHERE block <= $5 ORDER BY block DESC LIMIT $6"
        );
        let [expired, scheduled] = [LinkState::Expired, LinkState::Scheduled].map(|state| filter.state == Some(state));
        // The planner does not count the cost of unpacking each row's words, and would read them all.
        connection
            .begin(
                "SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off;",
            )
            .await?;
        let rows =
            connection.query(&sql, &[&query.as_str(), &expired, &scheduled, &indexed_rev, &last, &limit]).await?;
        connection.commit("").await?;
        Ok(column(&rows, |row| row.get(0)))
    }

    pub async fn links_at(&self, seqs: Vec<i64>) -> Result<Vec<StoredLink>, StoreError> {
        let rows = self
            .calls
            .query(&format!("{WITH_CLICKS} WHERE seq = ANY ($1) AND NOT deleted ORDER BY seq DESC"), &[&seqs])
            .await?;
        Ok(column(&rows, StoredLink::read))
    }

    /// The index's place in the feed, and the links that follow it.
    pub async fn unindexed(&self, at_least: i64, limit: i64) -> Result<(i64, Vec<Indexable>), StoreError> {
        let head = self.head().await?.rev as i64;
        let after: i64 = self.jobs.query("SELECT indexed_rev FROM installation", &[]).await?[0].get(0);
        if head - after < at_least {
            return Ok((after, Vec::new()));
        }
        let sql = format!(
            "SELECT rev, seq, {TEXT}, owner_id, domain_id, tags, disabled, blocked, starts_at, expires_at
             FROM links WHERE rev > $1 AND rev <= $2 ORDER BY rev LIMIT $3"
        );
        let read = |row: &tokio_postgres::Row| {
            let place = Filter {
                owner: Some(OwnerId(row.get(3))),
                domain: Some(DomainId(row.get::<_, i32>(4) as u32)),
                ..Filter::default()
            };
            let flags =
                [(6, LinkState::Disabled), (7, LinkState::Blocked)].into_iter().filter(|&(column, _)| row.get(column));
            let tags = row.get::<_, Option<Vec<&str>>>(5).into_iter().flatten().map(tag_mark);
            let marks = place.marks().chain(tags).chain(flags.map(|(_, state)| format!("#{state}"))).collect();
            Indexable {
                rev: row.get(0),
                block: row.get::<_, i64>(1) / BLOCK_SEQS,
                text: row.get(2),
                marks,
                starts_at: row.get(8),
                expires_at: row.get(9),
            }
        };
        Ok((after, column(&self.jobs.query(&sql, &[&after, &head, &limit]).await?, read)))
    }

    /// Adds the words of the links in `revs`, unless another writer has got there first.
    pub async fn index_words(&self, revs: Range<i64>, blocks: &[(i64, BlockWords)]) -> Result<(), StoreError> {
        let words = column(blocks, |(_, block)| block.words.iter().map(String::as_str).collect::<Vec<_>>().join(" "));
        let sql = "WITH moved AS (UPDATE installation SET indexed_rev = $2 WHERE indexed_rev = $1 RETURNING true)
                   INSERT INTO link_words (block, earliest_expiry, latest_start, words)
                   SELECT block, expiry, start, array_to_tsvector(string_to_array(words, ' '))
                   FROM moved, unnest($3, $4, $5, $6) AS given (block, expiry, start, words)";
        let (expiries, starts) =
            (column(blocks, |(_, block)| block.earliest_expiry), column(blocks, |(_, block)| block.latest_start));
        self.jobs
            .query(
                sql,
                &[
                    &revs.start,
                    &revs.end,
                    &column(blocks, |(number, _)| *number),
                    &expiries,
                    &starts,
                    &column(&words, String::as_str),
                ],
            )
            .await
            .map(drop)
    }
}

//! Reading links a page at a time.

use std::ops::Range;

use tokio_postgres::Row;

use crate::link::DomainId;
use crate::wire::api::LinkState;
use crate::writer::model::{LinkId, OwnerId, StoredLink};
use crate::writer::store::clicks::{LogRead, count_clicks};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::column;

/// The text that a search covers, besides the destination.
pub const LABELS: &str = "concat_ws(' ', code, title, array_to_string(tags, ' '))";
/// The size of a link's text. Postgres knows a long destination's length without unpacking it.
pub const TEXT_BYTES: &str = "(octet_length(code) + coalesce(octet_length(long_url), 0)
    + coalesce(octet_length(routing), 0) + coalesce(octet_length(title), 0) + coalesce(octet_length(array_to_string(tags, ' ')), 0))";

#[derive(Clone, Debug, Default)]
pub struct LinkFilter {
    pub owner: Option<OwnerId>,
    pub domain: Option<DomainId>,
    pub tag: Option<String>,
    pub state: Option<LinkState>,
}

impl LinkFilter {
    pub fn is_for_deleted(&self) -> bool {
        self.state == Some(LinkState::Deleted)
    }

    /// The SQL condition for the links that a list draws on. Each has its own partial indexes.
    fn scope(&self) -> &'static str {
        if self.is_for_deleted() { "deleted AND long_url IS NOT NULL" } else { "NOT deleted" }
    }
}

#[derive(Clone, Copy)]
pub struct ReadLimit {
    pub links: i64,
    /// The read ends with the link that takes the total size of the text past this. With `None`, no text is read.
    pub text_bytes: Option<i64>,
}

pub struct LinkText {
    pub destination: String,
    /// The code, title and tags.
    pub labels: String,
}

impl LinkText {
    /// `None` if the query left the text out.
    pub(super) fn read(row: &Row) -> Option<Self> {
        let labels = row.get::<_, Option<String>>("labels")?;
        Some(Self { destination: row.get::<_, Option<String>>("destination").unwrap_or_default(), labels })
    }
}

/// A link that passes the filter.
pub struct SearchCandidate {
    pub seq: i64,
    pub text: Option<LinkText>,
}

pub struct SearchCandidates {
    pub links: Vec<SearchCandidate>,
    /// The `seq` of the last link that was scanned, if a limit ended the read before the end of the ranges.
    pub stopped_at: Option<i64>,
}

impl Store {
    /// Scans the links whose `seq` is in `ranges`, newest first, and returns those that pass the filter.
    pub async fn candidates(
        &self,
        filter: &LinkFilter,
        ranges: &[Range<i64>],
        limit: ReadLimit,
    ) -> Result<SearchCandidates, StoreError> {
        let mut connection = self.requests.get().await?;
        let mut removed_domains: Vec<i32> = Vec::new();
        if filter.state.is_some() {
            let rows = connection.query("SELECT id FROM domains WHERE removed", &[]).await?;
            removed_domains = column(&rows, |row| row.get(0));
        }

        // Several ranges hold few links, and `seq + 0` keeps the planner from scanning all that lies between them.
        let order = if ranges.len() == 1 { "seq" } else { "seq + 0" };
        let in_ranges = column(ranges, |range| format!("seq >= {} AND seq < {}", range.start, range.end)).join(" OR ");
        let scope = filter.scope();
        // On Citus every shard sends its first `limit.links` rows, so this query leaves out their text.
        let sql = format!(
            "WITH next AS (
                 SELECT seq, CASE WHEN $7 IS NULL THEN 0 ELSE {TEXT_BYTES} END AS text_bytes,
                     coalesce(($2 IS NULL OR domain_id = $2) AND ($3 IS NULL OR $3 = ANY (tags)) AND ($4 IS NULL OR $4 = CASE
                     WHEN deleted THEN 'deleted' WHEN blocked THEN 'blocked' WHEN disabled THEN 'disabled'
                     WHEN domain_id = ANY ($5) THEN 'domain_removed' WHEN expires_at <= now() OR clicks_used >= max_clicks THEN 'expired'
                     WHEN starts_at > now() THEN 'scheduled' ELSE 'active' END), false) AS passes
                 FROM links WHERE {scope} AND ({in_ranges}) AND ($1 IS NULL OR owner_id = $1)
                 ORDER BY {order} DESC LIMIT $6),
             sized AS (SELECT *, CASE WHEN passes THEN text_bytes ELSE 0 END AS bytes FROM next),
             summed AS (SELECT *, sum(bytes) OVER (ORDER BY seq DESC ROWS UNBOUNDED PRECEDING) AS total_bytes FROM sized)
             SELECT seq, passes, total_bytes FROM summed WHERE $7 IS NULL OR total_bytes - bytes < $7 ORDER BY seq DESC"
        );
        let (owner, domain) = (filter.owner.map(|owner| owner.0), filter.domain.map(|domain| domain.0 as i32));
        let (tag, state) = (filter.tag.as_deref(), filter.state.map(|state| state.to_string()));
        let params: [&dyn Param; _] =
            [&owner, &domain, &tag, &state, &removed_domains, &limit.links, &limit.text_bytes];
        let rows = connection.query(&sql, &params).await?;

        let is_at_limit = |last: &&Row| {
            rows.len() as i64 == limit.links
                || limit.text_bytes.is_some_and(|bytes_max| last.get::<_, i64>("total_bytes") >= bytes_max)
        };
        let stopped_at = rows.last().filter(is_at_limit).map(|last| last.get("seq"));
        let seqs: Vec<i64> = rows.iter().filter(|row| row.get("passes")).map(|row| row.get("seq")).collect();
        if limit.text_bytes.is_none() || seqs.is_empty() {
            return Ok(SearchCandidates {
                links: column(&seqs, |&seq| SearchCandidate { seq, text: None }),
                stopped_at,
            });
        }

        let sql = format!(
            "SELECT seq, long_url AS destination, {LABELS} AS labels FROM links WHERE seq = ANY ($1) ORDER BY seq DESC"
        );
        let rows = connection.query(&sql, &[&seqs]).await?;
        let links = column(&rows, |row| SearchCandidate { seq: row.get("seq"), text: LinkText::read(row) });
        Ok(SearchCandidates { links, stopped_at })
    }

    /// A link's `seq`, which is its position in lists. `None` if the list does not draw on the link.
    pub async fn seq_of(&self, (domain, code): &LinkId, filter: &LinkFilter) -> Result<Option<i64>, StoreError> {
        let (scope, owner) = (filter.scope(), filter.owner.map(|owner| owner.0));
        let sql = format!(
            "SELECT seq FROM links WHERE code = $1 AND domain_id = $2 AND {scope} AND ($3 IS NULL OR owner_id = $3)"
        );
        let rows = self.requests.query(&sql, &[&code.as_str(), &(domain.0 as i32), &owner]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    /// The links with these values of `seq`, in that order. The list ends with the link that takes the total size of
    /// the text past `bytes`.
    pub async fn links_at(
        &self,
        seqs: Vec<i64>,
        filter: &LinkFilter,
        bytes: usize,
    ) -> Result<Vec<(i64, StoredLink)>, StoreError> {
        let scope = filter.scope();
        let sql = format!(
            "WITH sized AS (SELECT *, array_position($1, seq) AS place, {TEXT_BYTES} AS bytes
                            FROM links WHERE seq = ANY ($1) AND {scope}),
                  summed AS (SELECT *, sum(bytes) OVER (ORDER BY place ROWS UNBOUNDED PRECEDING) AS total_bytes FROM sized)
             SELECT * FROM summed WHERE total_bytes - bytes < $2 ORDER BY place"
        );
        let mut connection = self.requests.get().await?;
        let rows = connection.query(&sql, &[&seqs, &(bytes as i64)]).await?;

        let mut links = column(&rows, |row| (row.get("seq"), StoredLink::read(row)));
        count_clicks(&mut connection, links.iter_mut().map(|(_, link)| link).collect(), LogRead::Usual).await?;
        Ok(links)
    }
}

//! Finds where a page of links ends, before the page is read.
//!
//! On Citus, `ORDER BY rev LIMIT n` makes every shard send `n` whole rows to the coordinator, which then drops most of
//! them. A range of revisions has no such cost, so a scan first measures which range holds one page.

use std::ops::Range;

use crate::writer::store::postgres::{Connection, StoreError};

/// The size of a link's destinations. Postgres knows the length of a long text without reading it.
pub const DESTINATION_BYTES: &str = "(coalesce(octet_length(long_url), 0) + coalesce(octet_length(routing), 0))";
/// A range this short is read without being measured, so that following the feed takes one query.
const UNMEASURED_LEN_MAX: i64 = 512;

/// A scan of `links` in ascending order of `column`.
pub struct LinkScan<'a> {
    /// `rev` or `seq`.
    pub column: &'a str,
    /// Which links count, in SQL.
    pub condition: &'a str,
    /// A link's size, in SQL.
    pub bytes: &'a str,
    pub links_max: i64,
    /// A page ends with the link that takes its size to this.
    pub bytes_target: i64,
}

impl LinkScan<'_> {
    /// The last position in the page that follows `range.start`. It is `range.end` if the rest is one page, or is too
    /// short to measure, so the read of the page must apply the limits too.
    pub async fn page_end(&self, connection: &mut Connection, range: Range<i64>) -> Result<i64, StoreError> {
        let Self { column, condition, bytes, links_max, bytes_target } = *self;
        if range.end.saturating_sub(range.start) <= UNMEASURED_LEN_MAX {
            return Ok(range.end);
        }

        let sql = format!(
            "SELECT count(*), max(place), coalesce(max(total_bytes), 0) FROM (
                 SELECT *, sum(bytes) OVER (ORDER BY place ROWS UNBOUNDED PRECEDING) AS total_bytes FROM (
                     SELECT {column} AS place, {bytes} AS bytes FROM links
                     WHERE {column} > $1 AND {column} <= $2 AND {condition} ORDER BY {column} LIMIT {links_max}) AS next
             ) AS sized WHERE total_bytes - bytes < {bytes_target}"
        );
        let mut len = links_max;
        loop {
            let end = range.start.saturating_add(len).min(range.end);
            let row = connection.query(&sql, &[&range.start, &end]).await?.remove(0);
            let (links, total_bytes): (i64, i64) = (row.get(0), row.get(2));
            if links == links_max || total_bytes >= bytes_target {
                return Ok(row.get(1));
            }
            if end == range.end || links * 4 >= links_max {
                return Ok(end);
            }

            // Few of these positions have a link. Try the length that would hold a page if the rest were as sparse.
            len = if links == 0 { i64::MAX } else { len.saturating_mul(links_max / links) };
        }
    }
}

//! Reads links as the records that edges store.

use jiff::Timestamp;
use tokio_postgres::Row;

use super::links::options;
use super::links::options::COLUMNS;
use super::links::paging::{DESTINATION_BYTES, LinkScan};
use super::postgres::{Connection, Param, StoreError};
use crate::link::{Code, DomainId, LinkKey, LinkOptions, PasswordHash};
use crate::wire::routing::{Prefix, Routing};
use crate::wire::{Guard, Provenance, Record};

/// A read ends with the link that takes the total size of its destinations past this.
const BYTES_TARGET: i64 = 4 << 20;

/// Selects what `record_of` reads, and last the link's size.
fn select_sql() -> String {
    format!(
        "SELECT rev, domain_id, code, long_url, owner_id, created_at, is_alias, disabled, locked, blocked, deleted,
             CASE WHEN rev <> seq OR state_changed_at IS NOT NULL THEN changed_at END AS edited_at, {COLUMNS},
             has_links_below, clicks_used, long_url_changed_at, warned, maker,
             {DESTINATION_BYTES} AS bytes
         FROM links"
    )
}

/// The links that one query found.
#[derive(Default)]
pub struct LinkRows {
    rows: Vec<Row>,
    /// The query stopped at its limit of rows or of bytes, so more links may match.
    pub is_cut_short: bool,
}

impl LinkRows {
    /// Reads the page of links that follows the revision `after`. Also returns the revision, at most `head`, up to
    /// which no link is left out unless the read is cut short.
    ///
    /// The last page goes on past the head. A link that was edited after the head was read has a later revision, and an
    /// edge would answer 404 for it if it were left out. The cursor stops at the head, so the next page has it again.
    pub async fn read_after(
        connection: &mut Connection,
        after: i64,
        head: u64,
        links_max: usize,
    ) -> Result<(Self, u64), StoreError> {
        let scan = LinkScan {
            column: "rev",
            condition: "true",
            bytes: DESTINATION_BYTES,
            links_max: links_max as i64,
            bytes_target: BYTES_TARGET,
        };
        let end = scan.page_end(connection, after..head as i64).await?;

        let last = if end < head as i64 { end } else { i64::MAX };
        let links =
            Self::read(connection, "rev > $1 AND rev <= $2", "ORDER BY rev", &[&after, &last], links_max).await?;
        Ok((links, end as u64))
    }

    /// Reads up to `links_max` of the links that meet `condition`. `order` is an ORDER BY clause, or empty.
    pub async fn read(
        connection: &mut Connection,
        condition: &str,
        order: &str,
        params: &[&dyn Param],
        links_max: usize,
    ) -> Result<Self, StoreError> {
        let sql = &format!(
            "SELECT * FROM (
                 SELECT *, sum(bytes) OVER ({order} ROWS UNBOUNDED PRECEDING) AS total_bytes
                 FROM ({} WHERE {condition} {order} LIMIT {links_max}) AS next
             ) AS sized WHERE total_bytes - bytes < {BYTES_TARGET} {order}",
            select_sql()
        );
        let rows = connection.query(sql, params).await?;

        let is_cut_short =
            rows.len() == links_max || rows.last().is_some_and(|row| row.get::<_, i64>("total_bytes") >= BYTES_TARGET);
        Ok(Self { rows, is_cut_short })
    }

    /// 0 if there are no links.
    pub fn last_rev(&self) -> u64 {
        self.rows.last().map_or(0, |row| row.get::<_, i64>(0) as u64)
    }

    /// Appends the record of each link that `is_wanted`.
    pub fn encode(&self, out: &mut Vec<u8>, is_wanted: impl Fn(DomainId, &str) -> bool) {
        let mut optional = Vec::new();
        for row in &self.rows {
            if is_wanted(DomainId(row.get::<_, i32>(1) as u32), row.get(2)) {
                record_of(row, &mut optional).encode(out);
            }
        }
    }
}

/// `optional` is a buffer for the record's optional fields.
fn record_of<'a>(row: &'a Row, optional: &'a mut Vec<u8>) -> Record<'a> {
    let unix_ms = |column: usize| row.get::<_, Option<Timestamp>>(column).map(Timestamp::as_millisecond);
    let (code, long_url) = (row.get::<_, &str>(2).as_bytes(), row.get::<_, Option<&str>>(3).map(str::as_bytes));
    let [is_alias, disabled, locked, blocked, deleted] = [6, 7, 8, 9, 10].map(|column| row.get(column));
    let warned = row.get::<_, Option<bool>>("warned").unwrap_or(false);
    // The edge also refuses paths that a CA uses for challenges, but a 0.1.0 edge does not, so they are closed here
    // too.
    let is_open = !(disabled || blocked || deleted || warned || Code::is_ca_challenge(code));

    let erased = deleted && long_url.is_none();

    let options = options::read(row);
    let long_url = long_url.filter(|_| !options.is_guarded());

    let provenance = Provenance {
        owner_id: row.get::<_, i64>(4) as u64,
        created_at_ms: unix_ms(5).unwrap_or_default() as u64,
        changed_at_ms: unix_ms(11).map(|ms| ms as u64),
        is_alias,
        disabled,
        locked,
        blocked,
        deleted,
        erased,
        warned,
        maker: if blocked { row.get("maker") } else { None },
        closed_destination: long_url.filter(|_| !is_open && !deleted),
    };
    optional.clear();
    if options.forward_path {
        Prefix { has_links_below: row.get::<_, Option<bool>>("has_links_below").unwrap_or(false) }.encode(optional);
    }
    if !options.is_plain() && !options.is_guarded() && !deleted {
        Routing::encode(long_url.filter(|_| is_open), &options, optional);
    }
    if options.is_guarded() && !deleted {
        guard_of(row, &options).encode(optional);
    }
    provenance.encode(optional);

    let (rev, domain) = (row.get::<_, i64>(0) as u64, DomainId(row.get::<_, i32>(1) as u32));
    let destination = long_url.filter(|_| is_open && options.is_plain());
    Record { optional, ..Record::new(LinkKey { domain, code }, rev, destination, &options) }
}

fn guard_of(row: &Row, options: &LinkOptions) -> Guard {
    let long_url_changed_at: Option<Timestamp> = row.get("long_url_changed_at");
    Guard {
        password_fingerprint: options.password_hash.as_ref().map(PasswordHash::fingerprint),
        routing_fingerprint: Guard::routing_fingerprint_of(options),
        max_clicks: options.max_clicks,
        clicks_used: row.get::<_, Option<i64>>("clicks_used").unwrap_or(0) as u64,
        long_url_changed_at_ms: long_url_changed_at.map(|time| time.as_millisecond() as u64),
    }
}

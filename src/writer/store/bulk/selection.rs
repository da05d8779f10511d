//! Finding the links that a bulk change selects, a bounded window at a time.

use crate::writer::model::{LinkId, Selection, StoredLink};
use crate::writer::store::clicks::{LogRead, count_clicks};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::links::list::TEXT_BYTES;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::column;

pub const WINDOW_LINKS: usize = 5000;
const BATCH_BYTES_TARGET: i64 = 1 << 20;

/// The links to look at.
#[derive(Clone, Copy)]
pub enum Window<'a> {
    /// The next `WINDOW_LINKS` after this `seq`.
    After(i64),
    Among(&'a [i64]),
}

pub struct WindowMatches {
    pub seqs: Vec<i64>,
    /// Where the next window starts, if this one was full.
    pub next: Option<i64>,
}

/// The links of one batch, each with its `seq`, in that order.
pub struct LinkBatch {
    pub links: Vec<(i64, StoredLink)>,
    /// How many of the wanted links were looked for before the batch was full.
    pub covered: usize,
    pub text_bytes: usize,
}

/// Regular expressions for a destination on `host`: in `long_url`, and in the JSON of `routing`. A host has no other
/// special characters than those that are escaped here.
fn host_patterns(host: &str) -> [String; 2] {
    let host = host.replace('.', r"\.").replace('[', r"\[").replace(']', r"\]");
    let origin = format!(r#"(https?|ftp|wss?)://([^/?#]*@)?{host}\.?(:\d*)?([/?#"]|$)"#);
    [format!("^{origin}"), format!(r#"url":"{origin}"#)]
}

impl Store {
    /// The SQL form of `Selection::matches`.
    pub async fn select_links(&self, selection: &Selection, window: Window<'_>) -> Result<WindowMatches, StoreError> {
        let (after, among) = match window {
            Window::After(seq) => (seq, Vec::new()),
            Window::Among(seqs) => (i64::MIN, seqs.to_vec()),
        };
        let in_window = if matches!(window, Window::After(_)) { "seq > $7" } else { "seq = ANY ($8)" };
        // A tombstone has nothing left to restore.
        let state = if selection.deleted { "deleted AND long_url IS NOT NULL" } else { "NOT deleted" };
        let sql = format!(
            "SELECT coalesce(array_agg(seq) FILTER (WHERE passes), '{{}}'), CASE WHEN count(*) = $6 THEN max(seq) END
             FROM (SELECT seq, (cardinality($2) = 0 OR domain_id = ANY ($2)) AND ($3 IS NULL OR $3 = ANY (tags))
                               AND ($4 IS NULL OR long_url ~* $4 OR routing ~* $5) AS passes
                   FROM (SELECT seq, domain_id, tags, long_url, routing FROM links
                         WHERE {state} AND {in_window} AND ($1 IS NULL OR owner_id = $1)
                         ORDER BY seq LIMIT $6) AS next) AS judged"
        );

        let owner = selection.owner.map(|owner| owner.0);
        let domains = column(selection.domains.as_deref().unwrap_or_default(), |domain| domain.0 as i32);
        let [in_url, in_routing] =
            selection.destination_host.as_deref().map_or([None, None], |host| host_patterns(host).map(Some));
        let params: [&dyn Param; _] =
            [&owner, &domains, &selection.tag, &in_url, &in_routing, &(WINDOW_LINKS as i64), &after, &among];
        let row = self.requests.query(&sql, &params).await?.remove(0);
        Ok(WindowMatches { seqs: row.get(0), next: row.get(1) })
    }

    pub async fn seqs_of(&self, ids: &[LinkId]) -> Result<Vec<i64>, StoreError> {
        let sql = format!("SELECT seq FROM links WHERE {IS_IN_ID_SET}");
        Ok(column(&self.requests.query(&sql, &IdSet::of(ids).params()).await?, |row| row.get(0)))
    }

    /// The first megabyte or so of the links with these `seqs`, which must ascend. Deleted links are included.
    pub async fn link_batch(&self, seqs: &[i64], with_clicks: bool) -> Result<LinkBatch, StoreError> {
        let sql = format!(
            "SELECT * FROM (SELECT *, sum(bytes) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS total_bytes
                            FROM (SELECT *, {TEXT_BYTES} AS bytes FROM links WHERE seq = ANY ($1)) AS sized) AS summed
             WHERE total_bytes - bytes < {BATCH_BYTES_TARGET} ORDER BY seq"
        );
        let mut connection = self.requests.get().await?;
        let rows = connection.query(&sql, &[&seqs.to_vec()]).await?;
        let mut links = column(&rows, |row| (row.get::<_, i64>("seq"), StoredLink::read(row)));
        if with_clicks {
            count_clicks(&mut connection, links.iter_mut().map(|(_, link)| link).collect(), LogRead::Usual).await?;
        }

        let covered = match rows.last().filter(|last| last.get::<_, i64>("total_bytes") >= BATCH_BYTES_TARGET) {
            Some(last) => seqs.partition_point(|&seq| seq <= last.get::<_, i64>("seq")),
            None => seqs.len(),
        };
        let text_bytes = rows.last().map_or(0, |last| last.get::<_, i64>("total_bytes") as usize);
        Ok(LinkBatch { links, covered, text_bytes })
    }
}

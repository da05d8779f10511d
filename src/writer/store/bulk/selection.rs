//! Finding the links that a bulk change selects, a bounded window at a time.

use std::collections::HashMap;
use std::ops::Range;

use crate::writer::model::{LinkId, Selection, StoredLink};
use crate::writer::store::clicks::{LogRead, count_clicks};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::links::list::TEXT_BYTES;
use crate::writer::store::links::paging::{DESTINATION_BYTES, LinkScan};
use crate::writer::store::links::read::id_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

pub const WINDOW_LINKS: usize = 5000;
/// Matching a host reads every destination in the window.
const WINDOW_BYTES_TARGET: i64 = 16 << 20;
const BATCH_BYTES_TARGET: i64 = 1 << 20;

/// The links to look at, by their `seq`.
#[derive(Clone, Copy)]
pub enum Window<'a> {
    Range { after: i64, until: i64 },
    Among(&'a [i64]),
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

/// The part of a selection that the indexes on `seq` cover.
fn scope_sql(selection: &Selection) -> String {
    // A tombstone has nothing left to restore.
    let state = if selection.deleted { "deleted AND long_url IS NOT NULL" } else { "NOT deleted" };
    selection.owner.map_or(state.into(), |owner| format!("{state} AND owner_id = {}", owner.0))
}

impl Store {
    pub async fn last_seq(&self) -> Result<i64, StoreError> {
        Ok(self.requests.query("SELECT coalesce(max(seq), 0) FROM links", &[]).await?[0].get(0))
    }

    /// The `seq` at which the window that follows `unread.start` ends.
    pub async fn window_end(&self, selection: &Selection, unread: Range<i64>) -> Result<i64, StoreError> {
        let scan = LinkScan {
            column: "seq",
            condition: &scope_sql(selection),
            bytes: DESTINATION_BYTES,
            links_max: WINDOW_LINKS as i64,
            bytes_target: WINDOW_BYTES_TARGET,
        };
        scan.page_end(&mut self.requests.get().await?, unread).await
    }

    /// The SQL form of `Selection::matches`. Returns the `seq` of each link that matches, in no particular order.
    pub async fn select_links(&self, selection: &Selection, window: Window<'_>) -> Result<Vec<i64>, StoreError> {
        let (in_window, among) = match window {
            Window::Range { after, until } => (format!("seq > {after} AND seq <= {until}"), Vec::new()),
            Window::Among(seqs) => ("seq = ANY ($5)".into(), seqs.to_vec()),
        };
        let sql = format!(
            "SELECT seq FROM links WHERE {} AND {in_window} AND (cardinality($1) = 0 OR domain_id = ANY ($1))
                 AND ($2 IS NULL OR $2 = ANY (tags)) AND ($3 IS NULL OR long_url ~* $3 OR routing ~* $4)",
            scope_sql(selection)
        );

        let domains = column(selection.domains.as_deref().unwrap_or_default(), |domain| domain.0 as i32);
        let [in_url, in_routing] =
            selection.destination_host.as_deref().map_or([None, None], |host| host_patterns(host).map(Some));
        let rows = self.requests.query(&sql, &[&domains, &selection.tag, &in_url, &in_routing, &among]).await?;
        Ok(column(&rows, |row| row.get(0)))
    }

    pub async fn seqs_of(&self, ids: &[LinkId]) -> Result<HashMap<LinkId, i64>, StoreError> {
        let sql = format!("SELECT domain_id, code, seq FROM links WHERE {IS_IN_ID_SET}");
        let rows = self.requests.query(&sql, &IdSet::of(ids).params()).await?;
        Ok(rows.iter().map(|row| (id_of(row), row.get("seq"))).collect())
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

//! The SQL for sweeps, which check existing links against the blocklist and block or unblock them.

use std::ops::Range;

use crate::link::LinkOptions;
use crate::writer::model::{Actor, LinkContent, Maker};
use crate::writer::store::links::options::read_routing;
use crate::writer::store::links::paging::{DESTINATION_BYTES, LinkScan};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::{Connection, StoreError};
use crate::writer::store::purges::QUEUE_PURGES;
use crate::writer::store::rows::column;

const PAGE_LINKS_MAX: i64 = 2000;
/// A page ends with the link that takes the total size of its destinations past this.
const PAGE_BYTES_TARGET: i64 = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    AllLinks,
    /// Checks only blocked links, so that a block is lifted quickly however long the sweep of all links takes.
    BlockedLinks,
}

impl Sweep {
    /// The columns of `installation` that hold this sweep's cursor.
    fn cursor_columns(self) -> &'static str {
        match self {
            Self::AllLinks => "swept_rev, swept_version",
            Self::BlockedLinks => "blocked_swept_rev, blocked_swept_version",
        }
    }
}

/// The last revision that a sweep has checked, and the version of the blocklist when the sweep last started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SweepCursor {
    pub rev: i64,
    pub version: i64,
}

pub struct SweptLink {
    pub rev: i64,
    pub long_url: Option<String>,
    /// Only the rules, the split and `expired_url`.
    pub routing: LinkOptions,
    pub maker: Option<Maker>,
    pub blocked: bool,
}

pub struct SweepPage {
    pub links: Vec<SweptLink>,
    pub is_last: bool,
}

pub struct LinkCorrection {
    pub rev: i64,
    pub blocked: bool,
    /// The normalised form of the destination, if it differs from the stored one.
    pub long_url: Option<String>,
}

async fn read_page(connection: &mut Connection, condition: &str, revs: Range<i64>) -> Result<SweepPage, StoreError> {
    let Range { start: after, end: head } = revs;
    let scan = LinkScan {
        column: "rev",
        condition,
        bytes: DESTINATION_BYTES,
        links_max: PAGE_LINKS_MAX,
        bytes_target: PAGE_BYTES_TARGET,
    };
    let end = scan.page_end(connection, after..head).await?;

    let sql = format!(
        "SELECT rev, long_url, blocked, routing, maker, total_bytes FROM (
                 SELECT *, sum(bytes) OVER (ORDER BY rev ROWS UNBOUNDED PRECEDING) AS total_bytes FROM (
                     SELECT rev, long_url, blocked, routing, maker, {DESTINATION_BYTES} AS bytes
                     FROM links WHERE rev > $1 AND rev <= $2 AND {condition} ORDER BY rev LIMIT $3) AS next
             ) AS sized WHERE total_bytes - bytes < $4 ORDER BY rev"
    );
    let rows = connection.query(&sql, &[&after, &end, &PAGE_LINKS_MAX, &PAGE_BYTES_TARGET]).await?;

    let is_last = end == head
        && (rows.len() as i64) < PAGE_LINKS_MAX
        && rows.last().is_none_or(|row| row.get::<_, i64>("total_bytes") < PAGE_BYTES_TARGET);
    let links = column(&rows, |row| SweptLink {
        rev: row.get(0),
        long_url: row.get(1),
        routing: read_routing(row),
        maker: row.get::<_, Option<i64>>("maker").map(Maker),
        blocked: row.get(2),
    });
    Ok(SweepPage { links, is_last })
}

impl Store {
    pub async fn sweep_cursor(&self, sweep: Sweep) -> Result<SweepCursor, StoreError> {
        let row =
            self.jobs.query(&format!("SELECT {} FROM installation", sweep.cursor_columns()), &[]).await?.remove(0);
        Ok(SweepCursor { rev: row.get(0), version: row.get(1) })
    }

    /// Moves a sweep's cursor, unless another writer has already moved it away from `from`.
    pub async fn advance_sweep(&self, sweep: Sweep, from: SweepCursor, to: SweepCursor) -> Result<(), StoreError> {
        let sql = format!("UPDATE installation SET ({0}) = ($3, $4) WHERE ({0}) = ($1, $2)", sweep.cursor_columns());
        self.jobs.query(&sql, &[&from.rev, &from.version, &to.rev, &to.version]).await.map(drop)
    }

    pub async fn links_to_sweep(&self, sweep: Sweep, after: i64) -> Result<SweepPage, StoreError> {
        let head = self.head().await?.rev as i64;
        let condition = if sweep == Sweep::BlockedLinks { "blocked" } else { "true" };
        read_page(&mut self.jobs.get().await?, condition, after..head).await
    }

    /// The highest revision up to `limit` that a link has.
    pub async fn last_link_rev(&self, limit: i64) -> Result<Option<i64>, StoreError> {
        Ok(self.requests.query("SELECT max(rev) FROM links WHERE rev <= $1", &[&limit]).await?[0].get(0))
    }

    /// The first page of the links whose revisions are above `revs.start`, up to and including `revs.end`.
    pub async fn live_links_between(&self, revs: Range<i64>) -> Result<SweepPage, StoreError> {
        read_page(&mut self.requests.get().await?, "NOT deleted", revs).await
    }

    /// Corrects the links that still have these revisions. A link that has changed since will be swept again. This is
    /// not a user's edit, so `changed_at` is left alone.
    pub async fn correct_links(&self, corrections: &[LinkCorrection]) -> Result<(), StoreError> {
        let sql = format!(
            "WITH changed AS (
                 UPDATE links SET blocked = new_blocked, long_url = coalesce(new_url, long_url), rev = new_rev,
                     has_history = true
                 FROM unnest($1, $2, $3, $4) AS given (old_rev, new_rev, new_blocked, new_url)
                 WHERE rev = old_rev RETURNING domain_id, code, rev)
             {QUEUE_PURGES}"
        );
        let revs = column(corrections, |link| link.rev);
        let blocked = column(corrections, |link| link.blocked);
        let urls = column(corrections, |link| link.long_url.as_deref());

        let correct = |rev, link: &mut LinkContent| {
            let correction = corrections.iter().find(|link| link.rev == rev).expect("only these were asked for");
            link.blocked = correction.blocked;
            link.long_url = correction.long_url.clone().or(link.long_url.take());
        };

        let mut transaction = self.begin_change().await?;
        transaction.audit_revisions(Actor::Job("blocklist sweep"), revs.clone(), correct).await?;
        let new_revs = transaction.draw_revs(revs.len()).await?;
        transaction.connection.query(&sql, &[&revs, &new_revs, &blocked, &urls]).await?;
        transaction.commit().await
    }
}

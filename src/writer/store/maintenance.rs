//! Deletes data that is no longer needed, in small batches.

use std::time::Duration;

use super::links::idempotency::IDEMPOTENCY_TTL_HOURS;
use super::pools::Store;
use super::postgres::StoreError;
use super::rows::column;
use crate::config::ExpiredGrace;
use crate::wire::api::RESTORABLE_DAYS;
use crate::writer::model::{Actor, OwnerId};

const ANONYMOUS_GRACE: Duration = Duration::from_secs(30 * 24 * 3600);
/// As in the index `links_by_expiry`. A link with an `expired_url` is still in use, and is kept unless it is anonymous.
const MAY_BE_ERASED: &str = "(owner_id = 0 OR routing::jsonb ->> 'expired_url' IS NULL)";
const RECLAIMED_LINKS_MAX: i64 = 200;
const DELETED_ROWS_MAX: usize = 5000;
/// How long commits stay in `feed_heads`. An edge that has been offline for longer must sync from the start.
const HEAD_AGE_MAX_DAYS: i32 = 30;
/// How long the ids of 0.1.0's click batches are kept. A batch that is sent again after that is counted twice.
const BATCH_ID_AGE_MAX_DAYS: i32 = 90;
/// How long the counts in `click_open_batches` are kept. Until then, clicks that were sent from a copy of a running
/// edge's spool are not counted again when that edge sends them.
const OPEN_COUNTS_AGE_MAX_DAYS: i32 = 30;
/// Smaller than `DELETED_ROWS_MAX`, because a row of `click_open_batches` can exceed 100 KB.
const CLEARED_COUNTS_MAX: usize = 200;

/// A `UNION ALL` clause for the links that expired more than `grace` ago and meet `condition`. Each condition in use
/// has a partial index, so the links that are to be kept are never read.
fn union_expired(grace: Duration, condition: &str) -> String {
    format!(
        " UNION ALL (SELECT rev FROM links WHERE greatest(expires_at, changed_at) < now() - interval '{} seconds'
              AND expires_at IS NOT NULL AND NOT deleted AND {condition} ORDER BY greatest(expires_at, changed_at) LIMIT $1)",
        grace.as_secs()
    )
}

impl Store {
    /// Turns a batch of links into tombstones: deleted links that can no longer be restored, and links that expired
    /// more than `grace` ago. If `grace` is `None`, only anonymous links are reclaimed after they expire. Returns
    /// whether it found any.
    pub async fn reclaim_links(&self, grace: Option<ExpiredGrace>) -> Result<bool, StoreError> {
        let mut sql = format!(
            "(SELECT rev FROM links WHERE deleted AND long_url IS NOT NULL
                  AND changed_at < now() - interval '{RESTORABLE_DAYS} days' ORDER BY changed_at LIMIT $1)"
        );
        match grace {
            None => sql += &union_expired(ANONYMOUS_GRACE, &format!("owner_id = {}", OwnerId::ANONYMOUS.0)),
            Some(ExpiredGrace::For(grace)) => sql += &union_expired(grace, MAY_BE_ERASED),
            Some(ExpiredGrace::Unlimited) => {}
        }
        let revs: Vec<i64> = column(&self.jobs.query(&sql, &[&RECLAIMED_LINKS_MAX]).await?, |row| row.get(0));
        if revs.is_empty() {
            return Ok(false);
        }

        // Matching by revision skips a link that has just been restored, or given a later expiry.
        let sql = "UPDATE links SET rev = new_rev, deleted = true, long_url = NULL,
                       title = NULL, tags = NULL, starts_at = NULL, expires_at = NULL, imported_clicks = 0,
                       routing = NULL, password_hash = NULL, max_clicks = NULL, maker = NULL, has_history = true
                   FROM unnest($1, $2) AS given (old_rev, new_rev) WHERE rev = old_rev";
        let mut transaction = self.begin_change().await?;
        transaction.audit_revisions(Actor::Job("retention"), revs.clone(), |_, link| link.erase()).await?;
        let new_revs = transaction.draw_revs(revs.len()).await?;
        transaction.connection.query(sql, &[&revs, &new_revs]).await?;
        transaction.commit().await.map(|()| true)
    }

    /// Deletes a batch of old rows from each table that has a retention period. Returns whether more may be left.
    pub async fn delete_old_rows(&self) -> Result<bool, StoreError> {
        let oldest_heads = format!(
            "(SELECT * FROM feed_heads WHERE rev < (SELECT max(rev) FROM feed_heads) ORDER BY rev LIMIT {DELETED_ROWS_MAX}) AS oldest"
        );
        let rules = [
            (
                "click_batches",
                "id",
                format!("click_batches WHERE sealed_at < now() - interval '{BATCH_ID_AGE_MAX_DAYS} days'"),
            ),
            ("answers", "id", format!("answers WHERE created_at < now() - interval '{IDEMPOTENCY_TTL_HOURS} hours'")),
            ("sessions", "sha256", "sessions WHERE expires_at < now()".into()),
            ("cdn_log_runs", "id", "cdn_log_runs WHERE counted_at < now() - interval '400 days'".into()),
            (
                "edges",
                "id",
                "edges WHERE seen_at < now() - interval '1 day' AND (state <> 'ahead' OR nonce = dismissed_nonce)"
                    .into(),
            ),
            (
                "feed_heads",
                "rev",
                format!("{oldest_heads} WHERE committed_at < now() - interval '{HEAD_AGE_MAX_DAYS} days'"),
            ),
        ];
        let mut has_more = false;
        for (table, key, old_rows) in rules {
            let sql = format!(
                "DELETE FROM {table} WHERE {key} = ANY (ARRAY(SELECT {key} FROM {old_rows} LIMIT {DELETED_ROWS_MAX})) RETURNING true"
            );
            has_more |= self.jobs.query(&sql, &[]).await?.len() == DELETED_ROWS_MAX;
        }

        let sql = format!(
            "UPDATE click_open_batches SET (counts, lowest_key, highest_key) = (NULL, NULL, NULL) WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM click_open_batches WHERE counts IS NOT NULL
                     AND counted_at < now() - interval '{OPEN_COUNTS_AGE_MAX_DAYS} days' LIMIT {CLEARED_COUNTS_MAX}))
             RETURNING true"
        );
        has_more |= self.jobs.query(&sql, &[]).await?.len() == CLEARED_COUNTS_MAX;
        Ok(has_more)
    }
}

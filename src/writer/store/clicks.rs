//! Click counters. They have their own tables, and never take the feed's lock.

use std::collections::BTreeMap;

use super::{Store, StoreError};
use crate::clicks::Batch;
use crate::link::time::Time;

/// An older batch is refused. Ids are kept a day longer, to allow for clocks that differ.
pub const BATCH_AGE_MAX_DAYS: i32 = 7;

impl Store {
    /// Adds a batch's counts, unless that has been done before: its id commits with them.
    pub async fn add_clicks(&self, batch: &Batch, sealed_at: Time) -> Result<(), StoreError> {
        // Every transaction locks its rows in this one order, so none can deadlock.
        let mut totals: BTreeMap<(&str, i32), i64> = BTreeMap::new();
        for row in batch.rows() {
            if let Some((link, _dimensions)) = row.link()
                && let Ok(code) = std::str::from_utf8(link.code)
            {
                let total = totals.entry((code, link.domain.0 as i32)).or_default();
                *total = total.saturating_add_unsigned(row.clicks);
            }
        }
        let ((codes, domains), clicks): ((Vec<&str>, Vec<i32>), Vec<i64>) = totals.into_iter().unzip();

        let mut connection = self.clicks.get().await?;
        connection.begin("").await?;
        let claim = "INSERT INTO click_batches (id, sealed_at) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true";
        if connection.query(claim, &[&batch.id(), &sealed_at.timestamp()]).await?.is_empty() {
            // The first commit may not have reached a standby, and only a commit that writes waits for one.
            connection.query("UPDATE click_batches SET sealed_at = sealed_at WHERE id = $1", &[&batch.id()]).await?;
        } else {
            let add = "INSERT INTO click_totals (code, domain_id, clicks) SELECT * FROM unnest($1, $2, $3)
                       ON CONFLICT (code, domain_id) DO UPDATE SET clicks = click_totals.clicks + excluded.clicks";
            connection.query(add, &[&codes, &domains, &clicks]).await?;
        }
        connection.commit("").await
    }
}

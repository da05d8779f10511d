//! The SQL for visits to links with a password or a click limit. A visit never takes the feed's lock.

use super::clicks::{LogRead, count_clicks};
use super::pools::Store;
use super::postgres::StoreError;
use super::rows::{column, time_of};
use super::transaction::FeedTransaction;
use crate::link::time::Time;
use crate::writer::model::{LinkId, StoredLink};

const PUBLISHED_LINKS_MAX: i64 = 500;

impl Store {
    /// The link as the primary has it now, without its count of clicks, and when it was last edited.
    pub async fn visited_link(&self, (domain, code): &LinkId) -> Result<Option<(StoredLink, Time)>, StoreError> {
        let sql = "SELECT * FROM links WHERE code = $1 AND domain_id = $2";
        let rows = self.visits.query(sql, &[&code.as_str(), &(domain.0 as i32)]).await?;
        Ok(rows.first().map(|row| (StoredLink::read(row), time_of(row.get("changed_at")))))
    }

    /// Durably uses one of the link's clicks. Returns false if none is left. The row's lock puts all writers' visits in
    /// one order, and each sees the limit as the last edit left it.
    pub async fn use_click(&self, (domain, code): &LinkId) -> Result<bool, StoreError> {
        let sql = "UPDATE links SET clicks_used = coalesce(clicks_used, 0) + 1, has_unpublished_clicks = true
                   WHERE code = $1 AND domain_id = $2 AND (max_clicks IS NULL OR coalesce(clicks_used, 0) < max_clicks)
                   RETURNING true";
        Ok(!self.visits.commit(sql, &[&code.as_str(), &(domain.0 as i32)]).await?.is_empty())
    }

    /// Gives new revisions to a batch of the links whose clicks have been used since their last. It leaves `changed_at`
    /// alone, since this is no edit. Returns whether more may be left.
    pub async fn publish_used_clicks(&self) -> Result<bool, StoreError> {
        let sql = "SELECT rev FROM links WHERE has_unpublished_clicks ORDER BY rev LIMIT $1";
        let revs: Vec<i64> = column(&self.jobs.query(sql, &[&PUBLISHED_LINKS_MAX]).await?, |row| row.get(0));
        if revs.is_empty() {
            return Ok(false);
        }

        let sql = "UPDATE links SET rev = new_rev, has_unpublished_clicks = NULL
                   FROM unnest($1, $2) AS given (old_rev, new_rev) WHERE rev = old_rev";
        let mut transaction = self.begin_change().await?;
        let new_revs = transaction.draw_revs(revs.len()).await?;
        transaction.connection.query(sql, &[&revs, &new_revs]).await?;
        transaction.commit().await.map(|()| revs.len() as i64 == PUBLISHED_LINKS_MAX)
    }
}

impl FeedTransaction {
    /// Fills in the `clicks` of the links that have no limit. If they get one, those clicks count as used.
    pub async fn count_clicks_of_unlimited(&mut self, links: &mut [StoredLink]) -> Result<(), StoreError> {
        let unlimited = links.iter_mut().filter(|link| link.content.options.max_clicks.is_none());
        count_clicks(&mut self.connection, unlimited.collect(), LogRead::Usual).await
    }
}

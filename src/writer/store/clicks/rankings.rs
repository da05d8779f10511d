//! Ranking and adding up all of an owner's links by their clicks for all time, as the YOURLS API does.

use tokio_postgres::Row;

use super::format::{Entry, LogKind, Subject, decompress, entries};
use super::log::{LogPrefix, LogRead, all_partitions};
use super::totals::NO_OWNER;
use crate::writer::model::OwnerId;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

#[derive(Clone, Copy)]
pub enum Ranking {
    MostClicked,
    LeastClicked,
    Newest,
    Random,
}

impl Store {
    /// Ranks an owner's links, skips the first `skip`, and returns the `seq` of the next `limit`.
    pub async fn ranked(&self, owner: OwnerId, by: Ranking, skip: i64, limit: i64) -> Result<Vec<i64>, StoreError> {
        let order = match by {
            Ranking::MostClicked => "coalesce(clicks, 0) + imported_clicks DESC",
            Ranking::LeastClicked => "coalesce(clicks, 0) + imported_clicks",
            Ranking::Newest => "created_at DESC",
            Ranking::Random => "random()",
        };
        let rest = format!("ORDER BY {order}, seq DESC OFFSET {skip} LIMIT {limit}");
        Ok(column(&self.select_with_clicks(owner, "seq", &rest).await?, |row| row.get(0)))
    }

    /// How many links an owner has, and their clicks.
    pub async fn totals(&self, owner: OwnerId) -> Result<(i64, i64), StoreError> {
        let columns = "count(*), coalesce(sum(coalesce(clicks, 0) + imported_clicks), 0)::bigint";
        let row = self.select_with_clicks(owner, columns, "").await?.remove(0);
        Ok((row.get(0), row.get(1)))
    }

    /// Selects from an owner's links, each with its `clicks`, which may be NULL.
    async fn select_with_clicks(&self, owner: OwnerId, columns: &str, rest: &str) -> Result<Vec<Row>, StoreError> {
        // Citus can join `links` only to a result that it has gathered first.
        let sql = format!(
            "WITH counted AS MATERIALIZED (
                 SELECT code, domain_id, sum(clicks) AS clicks FROM (
                     SELECT code, domain_id, clicks FROM click_totals WHERE owner_id IN ($1, {NO_OWNER})
                     UNION ALL SELECT unnest($2) COLLATE \"C\", unnest($3), unnest($4)) AS parts
                 GROUP BY code, domain_id)
             SELECT {columns} FROM links LEFT JOIN counted USING (code, domain_id) WHERE owner_id = $1 AND NOT deleted {rest}"
        );
        let (mut connection, kind) = (self.requests.get().await?, LogKind::Totals as i16);

        // This reads all of the owner's links, so it runs in a transaction to get a statement timeout.
        connection.begin("").await?;
        let mut attempts_left = 2;
        let rows = loop {
            // SQL cannot read the log's entries, so they are passed in. If any of them is folded meanwhile it would
            // count twice, and the result is discarded. The last attempt leaves the log out.
            let mut log = Vec::new();
            if attempts_left > 0 {
                let prefix =
                    LogPrefix::to_read(&mut connection, LogKind::Totals, &all_partitions(), LogRead::Usual).await?;
                // Under heavy traffic the oldest rows are the ones being folded, so the attempt would be wasted.
                if prefix.complete_until.is_none() {
                    let sql = format!("SELECT id, entries FROM click_log WHERE kind = $1 AND {}", prefix.has_id());
                    log = connection.query(&sql, &[&kind]).await?;
                }
            }
            let unfolded = column(&log, |row| decompress(row.get(1)));
            let (mut codes, mut domains, mut counts) = (Vec::new(), Vec::new(), Vec::new());
            for entry in unfolded.iter().flat_map(|row| entries(row)) {
                if let Entry::Total { subject, clicks } = entry
                    && let Subject::Link { domain, code } = Subject::from_key(subject)
                {
                    codes.push(code);
                    domains.push(domain);
                    counts.push(clicks);
                }
            }

            let rows = connection.query(&sql, &[&owner.0, &codes, &domains, &counts]).await?;
            let ids: Vec<i64> = column(&log, |row| row.get(0));
            let remaining = connection.query("SELECT count(*) FROM click_log WHERE id = ANY ($1)", &[&ids]).await?;
            if remaining[0].get::<_, i64>(0) == ids.len() as i64 {
                break rows;
            }
            attempts_left -= 1;
        };
        connection.roll_back().await.map(|()| rows)
    }
}

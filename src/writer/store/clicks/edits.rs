//! Following the feed for edited links, so that a link's clicks go with it when it changes hands or is erased.

use std::time::{Duration, Instant};

use super::fold::FoldOptions;
use super::format::{Entry, LogKind, Subject};
use super::log::{LogWriter, in_partitions};
use super::totals::subject_of;
use crate::wire::clicks::partition_of;
use crate::writer::model::LinkId;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::column;

const STEP_REVS_MAX: i64 = 20_000;
/// How long a request waits for its edits to be folded, and how long it pauses while other writers hold the partitions.
const FOLD_WAIT_MAX: Duration = Duration::from_secs(5);
const FOLD_RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Store {
    /// Notes an edit of each link in the log, and returns once the log has been folded up to there. By then an erased
    /// link has no clicks under its code.
    pub async fn fold_edits_now(&self, links: &[LinkId]) -> Result<(), StoreError> {
        if links.is_empty() {
            return Ok(());
        }
        let (mut log, mut partitions) = (LogWriter::new(LogKind::Edits), Vec::new());
        for link in links {
            let partition = partition_of(link.1.as_str().as_bytes());
            log.push(partition, Entry::Edited { subject: &subject_of(link).key() });
            partitions.push(partition);
        }
        let in_log = format!("click_log WHERE {}", in_partitions(&partitions));
        let mut connection = self.requests.get().await?;
        connection.begin("").await?;
        log.append(&mut connection).await?;
        let last: i64 = connection.query(&format!("SELECT max(id) FROM {in_log}"), &[]).await?[0].get(0);
        connection.commit("").await?;
        drop(connection);

        let (started, sql) = (Instant::now(), format!("SELECT DISTINCT partition FROM {in_log} AND id <= $1"));
        // A roll-up removes the hourly breakdowns that are too old.
        let options = FoldOptions { hourly_since_day: 0, has_timeouts: true };
        while started.elapsed() < FOLD_WAIT_MAX {
            let waiting = column(&self.requests.query(&sql, &[&last]).await?, |row| row.get::<_, i16>(0) as u8);
            if waiting.is_empty() {
                return Ok(());
            }
            if !self.fold_any(&waiting, options).await? {
                tokio::time::sleep(FOLD_RETRY_PAUSE).await;
            }
        }
        Err(StoreError::TimedOut)
    }

    /// Notes the next edits in the log, for a fold to look into. Returns whether more are waiting.
    pub async fn log_edits(&self) -> Result<bool, StoreError> {
        let head = self.head().await?.rev as i64;
        let mut connection = self.jobs.get().await?;
        let after: i64 = connection.query("SELECT edits_logged_rev FROM installation", &[]).await?[0].get(0);
        let until = head.min(after + STEP_REVS_MAX);
        if until <= after {
            return Ok(false);
        }

        let mut log = LogWriter::new(LogKind::Edits);
        let sql = "SELECT domain_id, code FROM links WHERE rev > $1 AND rev <= $2 AND rev <> seq";
        for row in connection.query(sql, &[&after, &until]).await? {
            let code: &str = row.get(1);
            let subject = Subject::Link { domain: row.get(0), code }.key();
            log.push(partition_of(code.as_bytes()), Entry::Edited { subject: &subject });
        }

        // If another writer has taken the same step, the edits are noted twice, which does no harm.
        connection.begin("").await?;
        log.append(&mut connection).await?;
        connection
            .query("UPDATE installation SET edits_logged_rev = $1 WHERE edits_logged_rev < $1", &[&until])
            .await?;
        connection.commit("").await.map(|()| until < head)
    }
}

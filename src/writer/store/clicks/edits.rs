//! Following the feed for edited links, so that a link's clicks go with it when it changes hands or is erased.

use super::format::{Entry, LogKind, Subject};
use super::log::LogWriter;
use crate::wire::clicks::partition_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;

const STEP_REVS_MAX: i64 = 20_000;

impl Store {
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

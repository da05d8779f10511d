//! The console's sessions and sign-in links. Only their hashes are stored.

use std::time::Duration;

use super::keys::holder;
use super::{KeyHolder, KeyId, Store, StoreError};

/// A key's oldest go when it has more.
const SESSIONS_PER_KEY_MAX: i64 = 100;

impl Store {
    pub async fn add_session(
        &self,
        sha256: &[u8],
        key: KeyId,
        is_link: bool,
        life: Duration,
    ) -> Result<(), StoreError> {
        let sql = "WITH gone AS (DELETE FROM sessions WHERE sha256 IN (
                       SELECT sha256 FROM sessions WHERE key_id = $2 AND is_link = $3 ORDER BY expires_at DESC OFFSET $5 - 1))
                   INSERT INTO sessions VALUES ($1, $2, $3, now() + make_interval(secs => $4))";
        self.calls
            .commit(sql, &[&sha256, &key.0, &is_link, &(life.as_secs() as i64), &SESSIONS_PER_KEY_MAX])
            .await
            .map(drop)
    }

    pub async fn session_holder(&self, sha256: &[u8]) -> Result<Option<KeyHolder>, StoreError> {
        let sql = "SELECT keys.* FROM sessions JOIN keys ON keys.id = key_id
                   WHERE sessions.sha256 = $1 AND NOT is_link AND expires_at > now() AND revoked_at IS NULL";
        Ok(self.calls.query(sql, &[&sha256]).await?.first().map(holder))
    }

    /// Deletes a session or a link, and gives its key if it was still good.
    pub async fn end_session(&self, sha256: &[u8], is_link: bool) -> Result<Option<KeyHolder>, StoreError> {
        let sql = "WITH gone AS (DELETE FROM sessions WHERE sha256 = $1 AND is_link = $2 RETURNING key_id, expires_at)
                   SELECT keys.* FROM gone JOIN keys ON keys.id = key_id WHERE expires_at > now() AND revoked_at IS NULL";
        Ok(self.calls.commit(sql, &[&sha256, &is_link]).await?.first().map(holder))
    }
}

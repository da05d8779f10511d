//! The console's sessions and sign-in links. Only their hashes are stored.

use std::time::Duration;

use super::keys::{IS_ACTIVE, active_key_of};
use crate::writer::model::{ActiveKey, KeyId};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;

/// Beyond this many sessions, a key's oldest are deleted. Sign-in links have the same limit, counted separately.
const SESSIONS_PER_KEY_MAX: i64 = 100;

impl Store {
    pub async fn add_session(
        &self,
        sha256: &[u8],
        key: KeyId,
        is_link: bool,
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        let sql = "WITH gone AS (DELETE FROM sessions WHERE sha256 IN (
                       SELECT sha256 FROM sessions WHERE key_id = $2 AND is_link = $3 ORDER BY expires_at DESC OFFSET $5 - 1))
                   INSERT INTO sessions VALUES ($1, $2, $3, now() + make_interval(secs => $4))";
        self.requests
            .commit(sql, &[&sha256, &key.0, &is_link, &(lifetime.as_secs() as i64), &SESSIONS_PER_KEY_MAX])
            .await
            .map(drop)
    }

    pub async fn session_key(&self, sha256: &[u8]) -> Result<Option<ActiveKey>, StoreError> {
        let sql = format!(
            "SELECT keys.* FROM sessions JOIN keys ON keys.id = key_id
             WHERE sessions.sha256 = $1 AND NOT is_link AND sessions.expires_at > now() AND {IS_ACTIVE}"
        );
        Ok(self.requests.query(&sql, &[&sha256]).await?.first().map(active_key_of))
    }

    /// Exchanges a sign-in link for a session. Does nothing if the link has been used or has expired. This is one
    /// statement, so a concurrent request with the same link waits for the first, and returns only once the session
    /// exists.
    pub async fn turn_link_into_session(
        &self,
        link: &[u8],
        session: &[u8],
        lifetime: Duration,
    ) -> Result<(), StoreError> {
        let sql = "WITH link AS (DELETE FROM sessions WHERE sha256 = $1 AND is_link AND expires_at > now() RETURNING key_id),
                        oldest AS (DELETE FROM sessions WHERE sha256 IN (
                            SELECT sha256 FROM sessions JOIN link USING (key_id) WHERE NOT is_link ORDER BY expires_at DESC OFFSET $4 - 1))
                   INSERT INTO sessions SELECT $2, key_id, false, now() + make_interval(secs => $3) FROM link";
        self.requests
            .commit(sql, &[&link, &session, &(lifetime.as_secs() as i64), &SESSIONS_PER_KEY_MAX])
            .await
            .map(drop)
    }

    /// Whether the session is valid, and will not expire within `time_left`.
    pub async fn has_session_for(&self, sha256: &[u8], time_left: Duration) -> Result<bool, StoreError> {
        let sql = format!(
            "SELECT FROM sessions JOIN keys ON keys.id = key_id WHERE sessions.sha256 = $1 AND NOT is_link
                 AND sessions.expires_at > now() + make_interval(secs => $2) AND {IS_ACTIVE}"
        );
        Ok(!self.requests.query(&sql, &[&sha256, &(time_left.as_secs() as i64)]).await?.is_empty())
    }

    pub async fn end_session(&self, sha256: &[u8]) -> Result<(), StoreError> {
        self.requests.commit("DELETE FROM sessions WHERE sha256 = $1 AND NOT is_link", &[&sha256]).await.map(drop)
    }
}

//! Keys and their owners.

use clap::ValueEnum;

use super::{Store, StoreError};
use crate::protocol::api::Role;

/// Links belong to an owner and not to a key, so that a key can be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OwnerId(pub(super) i64);

#[derive(Clone, Debug)]
pub struct KeyHolder {
    pub role: Role,
    pub owner: OwnerId,
}

impl Store {
    /// The new key's id, or `None` if it was already there.
    pub async fn add_key(&self, sha256: &[u8], role: Role, owner: &str) -> Result<Option<i64>, StoreError> {
        let mut connection = self.calls.get().await?;
        connection.begin("").await?;
        connection.query("INSERT INTO owners (name) SELECT $1 WHERE NOT EXISTS (SELECT FROM owners WHERE name = $1) ON CONFLICT DO NOTHING", &[&owner]).await?;
        let sql = "INSERT INTO keys (sha256, role, owner_id) SELECT $1, $2, id FROM owners
                   WHERE name = $3 AND NOT EXISTS (SELECT FROM keys WHERE sha256 = $1) RETURNING id";
        let rows = connection.query(sql, &[&sha256, &role.as_str(), &owner]).await?;
        connection.commit("").await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    pub async fn key_holder(&self, sha256: &[u8]) -> Result<Option<KeyHolder>, StoreError> {
        let rows = self
            .calls
            .query("SELECT role, owner_id FROM keys WHERE sha256 = $1 AND revoked_at IS NULL", &[&sha256])
            .await?;
        Ok(rows.first().and_then(|row| {
            Some(KeyHolder { role: Role::from_str(row.get(0), false).ok()?, owner: OwnerId(row.get(1)) })
        }))
    }
}

//! API keys and their owners.

use serde_json::json;
use tokio_postgres::Row;

use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::api::{AuditAction, AuditSubject, Key, Role};
use crate::wire::feed::{EntryValue, KeyEntry};
use crate::writer::model::{ActiveKey, Actor, AuditChange, Grant, KeyId, OwnerId};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::{column, optional_time, time_of};
use crate::writer::store::transaction::FeedTransaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    Done,
    UnknownKey,
    LastAdminKey,
}

/// What is stored of a new key, besides its grant.
pub struct KeyIdentity<'a> {
    pub sha256: &'a [u8],
    pub prefix: Option<&'a str>,
    pub name: Option<&'a str>,
}

/// The SQL condition for a row of `keys` that works.
pub const IS_ACTIVE: &str = "keys.revoked_at IS NULL AND (keys.expires_at IS NULL OR keys.expires_at > now())";

/// Every key, or only the one with the id `$1`.
const SELECT_KEYS: &str =
    "SELECT keys.*, owners.name AS owner, (SELECT array_agg(host ORDER BY id) FROM domains WHERE id = ANY (domain_ids)) AS hosts
                    FROM keys JOIN owners ON owners.id = owner_id WHERE $1 IS NULL OR keys.id = $1 ORDER BY keys.id";

fn key_of(row: &Row) -> Key {
    Key {
        id: row.get("id"),
        role: role_of(row),
        name: row.get("name"),
        prefix: row.get("prefix"),
        owner: row.get("owner"),
        rate: optional_u32(row, "rate"),
        quota: optional_u32(row, "quota"),
        quota_used: optional_u32(row, "quota_used").unwrap_or_default(),
        domains: row.get("hosts"),
        created_at: time_of(row.get("created_at")),
        expires_at: optional_time(row, "expires_at"),
        last_used_at: optional_time(row, "last_used_at"),
        revoked_at: optional_time(row, "revoked_at"),
        key: None,
    }
}

fn optional_u32(row: &Row, column: &str) -> Option<u32> {
    row.get::<_, Option<i64>>(column).map(|number| number as u32)
}

fn role_of(row: &Row) -> Role {
    row.get::<_, &str>("role").parse().expect("a stored role is known")
}

pub fn active_key_of(row: &Row) -> ActiveKey {
    let domains = row.get::<_, Option<Vec<i32>>>("domain_ids").map(|ids| column(&ids, |&id| DomainId(id as u32)));
    let grant = Grant {
        role: role_of(row),
        owner: OwnerId(row.get("owner_id")),
        rate: optional_u32(row, "rate"),
        quota: optional_u32(row, "quota"),
        domains,
        expires_at: optional_time(row, "expires_at"),
    };
    ActiveKey { id: KeyId(row.get("id")), grant, last_used_at: optional_time(row, "last_used_at") }
}

impl Store {
    /// The owner with this name, which is created if it does not exist.
    pub async fn ensure_owner(&self, name: &str) -> Result<OwnerId, StoreError> {
        if let Some(owner) = self.owner(name).await? {
            return Ok(owner);
        }
        let mut transaction = self.begin_change().await?;
        let owner = transaction.ensure_owner(name).await?;
        transaction.commit().await.map(|()| owner)
    }

    pub async fn owner(&self, name: &str) -> Result<Option<OwnerId>, StoreError> {
        Ok(self
            .requests
            .query("SELECT id FROM owners WHERE name = $1", &[&name])
            .await?
            .first()
            .map(|row| OwnerId(row.get(0))))
    }

    /// Whether a name is given, and no owner has it.
    pub async fn is_unknown_owner(&self, name: Option<&str>) -> Result<bool, StoreError> {
        let Some(name) = name else { return Ok(false) };
        Ok(self.owner(name).await?.is_none())
    }

    /// Returns the new key's id, or `None` if the key already exists.
    pub async fn add_key(
        &self,
        actor: Actor,
        key: KeyIdentity<'_>,
        grant: &Grant,
    ) -> Result<Option<KeyId>, StoreError> {
        let (KeyIdentity { sha256, prefix, name }, expires_at) = (key, grant.expires_at.map(Time::timestamp));
        let mut transaction = self.begin_change().await?;
        let sql = "INSERT INTO keys (sha256, role, owner_id, rate, quota, domain_ids, prefix, name, expires_at)
                   SELECT $1, $2, $3, $4, $5, nullif($6, '{}'), $7, $8, $9
                   WHERE NOT EXISTS (SELECT FROM keys WHERE sha256 = $1) RETURNING id";
        let (role, [rate, quota]) =
            (grant.role.to_string(), [grant.rate, grant.quota].map(|number| number.map(i64::from)));
        let domains = column(grant.domains.as_deref().unwrap_or_default(), |domain| domain.0 as i32);
        let rows = transaction
            .connection
            .query(
                sql,
                &[&sha256, &role.as_str(), &grant.owner.0, &rate, &quota, &domains, &prefix, &name, &expires_at],
            )
            .await?;
        let Some(id) = rows.first().map(|row| KeyId(row.get(0))) else { return Ok(None) };
        transaction.publish_key(actor, id).await?;
        transaction.commit().await.map(|()| Some(id))
    }

    /// Whether the key has been revoked; `None` if it is unknown.
    pub async fn is_revoked(&self, sha256: &[u8]) -> Result<Option<bool>, StoreError> {
        let rows = self.requests.query("SELECT revoked_at IS NOT NULL FROM keys WHERE sha256 = $1", &[&sha256]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    pub async fn active_key(&self, sha256: &[u8]) -> Result<Option<ActiveKey>, StoreError> {
        let sql = format!("SELECT * FROM keys WHERE sha256 = $1 AND {IS_ACTIVE}");
        Ok(self.requests.query(&sql, &[&sha256]).await?.first().map(active_key_of))
    }

    /// Records that these keys have just been used, with the prefixes of those that lack one. A key whose row is locked
    /// is left for its next use, so this waits for no change.
    pub async fn record_key_uses(&self, uses: &[(KeyId, Option<String>)]) -> Result<(), StoreError> {
        let sql = "UPDATE keys SET last_used_at = now(), prefix = coalesce(prefix, ($2)[array_position($1, id)])
                   WHERE id IN (SELECT id FROM keys WHERE id = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED)";
        let (ids, prefixes) = (column(uses, |(key, _)| key.0), column(uses, |(_, prefix)| prefix.as_deref()));
        self.jobs.query(sql, &[&ids, &prefixes]).await.map(drop)
    }

    pub async fn active_key_by_id(&self, id: KeyId) -> Result<Option<ActiveKey>, StoreError> {
        let rows = self.jobs.query(&format!("SELECT keys.* FROM keys WHERE id = $1 AND {IS_ACTIVE}"), &[&id.0]).await?;
        Ok(rows.first().map(active_key_of))
    }

    /// Every key, or just one.
    pub async fn keys(&self, only: Option<KeyId>) -> Result<Vec<Key>, StoreError> {
        Ok(column(&self.requests.query(SELECT_KEYS, &[&only.map(|key| key.0)]).await?, key_of))
    }

    /// Revokes a key, unless it is the only admin key. The feed's lock keeps two concurrent requests from revoking the
    /// last two admin keys.
    pub async fn revoke_key(&self, actor: Actor, key: KeyId) -> Result<Revocation, StoreError> {
        let mut transaction = self.begin_change().await?;
        let sql = format!(
            "SELECT role = 'admin' AND {IS_ACTIVE}
                 AND NOT EXISTS (SELECT FROM keys WHERE role = 'admin' AND {IS_ACTIVE} AND id <> $1)
             FROM keys WHERE id = $1"
        );
        let revocation = match transaction.connection.query(&sql, &[&key.0]).await?.first().map(|row| row.get(0)) {
            None => Revocation::UnknownKey,
            Some(true) => Revocation::LastAdminKey,
            Some(false) => {
                let sql = "UPDATE keys SET revoked_at = now() WHERE id = $1 AND revoked_at IS NULL RETURNING true";
                if !transaction.connection.query(sql, &[&key.0]).await?.is_empty() {
                    transaction.publish_key(actor, key).await?;
                }
                Revocation::Done
            }
        };
        transaction.commit().await.map(|()| revocation)
    }
}

impl FeedTransaction {
    pub async fn ensure_owner(&mut self, name: &str) -> Result<OwnerId, StoreError> {
        if let Some(row) = self.connection.query("SELECT id FROM owners WHERE name = $1", &[&name]).await?.first() {
            return Ok(OwnerId(row.get(0)));
        }
        let id = self.connection.query("INSERT INTO owners (name) VALUES ($1) RETURNING id", &[&name]).await?[0].get(0);
        self.publish(&EntryValue::Owner { id, name: name.into() }, None).await?;
        Ok(OwnerId(id))
    }

    /// Puts a key that has just been added or revoked in the feed and in the audit log.
    pub(in crate::writer::store) async fn publish_key(&mut self, actor: Actor, key: KeyId) -> Result<(), StoreError> {
        let row = self.connection.query(SELECT_KEYS, &[&key.0]).await?.remove(0);
        let Key { id, name, role, owner, rate, quota, domains, created_at, expires_at, revoked_at, .. } = key_of(&row);

        let values = Some(json!({
            "name": name, "role": role, "owner": owner, "rate": rate, "quota": quota, "domains": domains,
            "expires_at": expires_at,
        }));
        let change = match revoked_at {
            None => AuditChange::between(None, values),
            Some(_) => AuditChange { action: AuditAction::Revoked, ..AuditChange::between(values, None) },
        };
        self.audit(actor, AuditSubject::Key, &id.to_string(), change).await?;

        let entry = KeyEntry {
            id,
            sha256: row.get("sha256"),
            role,
            owner,
            rate,
            quota,
            domains,
            created_at,
            revoked_at,
            name,
            expires_at,
        };
        self.publish(&EntryValue::Key(entry), None).await
    }
}

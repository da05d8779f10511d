//! The SQL for recovering changes from an edge's table after the database has been restored from a backup.

use std::collections::{HashMap, HashSet};

use super::domains::domain_of;
use super::ids::{IS_IN_ID_SET, IdSet};
use super::links::read::id_of;
use super::pools::Store;
use super::postgres::StoreError;
use super::rows::{column, optional_time, time_of};
use super::transaction::FeedTransaction;
use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::api::{Commit, TableDomain};
use crate::wire::feed::{BlockEntry, EntryValue, KeyEntry};
use crate::writer::model::{Actor, KeyId, LinkId, OwnerId};

/// When a link last changed, by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeTimes {
    /// The last time that the link was saved, even if nothing changed.
    pub latest: Time,
    /// `None` until the link's first edit since version 1 of the schema.
    pub groups: Option<GroupTimes>,
    /// The link's revision. `set_change_times` ignores it.
    pub rev: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupTimes {
    pub state: Time,
    pub long_url: Time,
    pub options: Time,
    pub password: Time,
    pub max_clicks: Time,
}

impl GroupTimes {
    pub fn all(time: Time) -> Self {
        Self { state: time, long_url: time, options: time, password: time, max_clicks: time }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyChange {
    Unchanged,
    Restored,
    Revoked,
}

impl Store {
    /// Signs everyone out, since a restore brings back sessions and sign-in links that had ended.
    pub async fn end_all_sessions(&self) -> Result<(), StoreError> {
        self.requests.commit("DELETE FROM sessions", &[]).await.map(drop)
    }

    pub async fn domain_hosts(&self) -> Result<HashSet<String>, StoreError> {
        Ok(self.requests.query("SELECT host FROM domains", &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    pub async fn has_commit(&self, Commit { rev, nonce }: Commit) -> Result<bool, StoreError> {
        let sql = "SELECT FROM feed_heads WHERE rev = $1 AND nonce = $2";
        Ok(!self.requests.query(sql, &[&rev, &nonce]).await?.is_empty())
    }

    /// Allows an edge to discard its table if `commit` is the newest that it has seen, even if the edge has not yet
    /// reported that it is ahead. Returns false if the edge has reported a different commit that this database lacks.
    pub async fn release_edge(&self, id: &str, commit: Commit) -> Result<bool, StoreError> {
        let sql = "INSERT INTO edges AS stored (id, name, state, rev, nonce, dismissed_nonce, seen_at)
                   VALUES ($1, $1, 'syncing', 0, $2, $2, now())
                   ON CONFLICT (id) DO UPDATE SET dismissed_nonce = $2
                   WHERE stored.state <> 'ahead' OR stored.nonce = $2 RETURNING true";
        Ok(!self.requests.commit(sql, &[&id, &commit.nonce]).await?.is_empty())
    }
}

impl FeedTransaction {
    pub async fn change_times(&mut self, ids: &[LinkId]) -> Result<HashMap<LinkId, ChangeTimes>, StoreError> {
        let sql = format!(
            "SELECT code, domain_id, rev, changed_at, state_changed_at, long_url_changed_at, options_changed_at,
                 coalesce(password_changed_at, changed_at) AS password, coalesce(max_clicks_changed_at, changed_at) AS max_clicks
             FROM links WHERE {IS_IN_ID_SET}"
        );
        let rows = self.connection.query(&sql, &IdSet::of(ids).params()).await?;

        let groups = |row| {
            Some(GroupTimes {
                state: optional_time(row, "state_changed_at")?,
                long_url: optional_time(row, "long_url_changed_at")?,
                options: optional_time(row, "options_changed_at")?,
                password: optional_time(row, "password")?,
                max_clicks: optional_time(row, "max_clicks")?,
            })
        };
        let times = |row| ChangeTimes {
            groups: groups(row),
            latest: time_of(row.get("changed_at")),
            rev: row.get::<_, i64>("rev") as u64,
        };
        Ok(rows.iter().map(|row| (id_of(row), times(row))).collect())
    }

    /// Sets each link's change times to those of the recovered changes, rather than the time of the recovery.
    pub async fn set_change_times(&mut self, links: &[(LinkId, ChangeTimes)]) -> Result<(), StoreError> {
        let sql = "UPDATE links SET (changed_at, state_changed_at, long_url_changed_at, options_changed_at,
                           password_changed_at, max_clicks_changed_at)
                       = (latest, state, destination, options, password, click_limit)
                   FROM unnest($1, $2, $3, $4, $5, $6, $7, $8)
                       AS given (code, domain_id, latest, state, destination, options, password, click_limit)
                   WHERE (links.code, links.domain_id) = (given.code, given.domain_id)";
        let group = |time: fn(GroupTimes) -> Time| column(links, |(_, times)| Some(time(times.groups?).timestamp()));
        self.connection
            .query(
                sql,
                &[
                    &column(links, |(id, _)| id.1.as_str()),
                    &column(links, |(id, _)| id.0.0 as i32),
                    &column(links, |(_, times)| times.latest.timestamp()),
                    &group(|times| times.state),
                    &group(|times| times.long_url),
                    &group(|times| times.options),
                    &group(|times| times.password),
                    &group(|times| times.max_clicks),
                ],
            )
            .await
            .map(drop)
    }

    pub async fn domain_ids(&mut self, hosts: Vec<&str>) -> Result<HashMap<String, DomainId>, StoreError> {
        let rows = self.connection.query("SELECT host, id FROM domains WHERE host = ANY ($1)", &[&hosts]).await?;
        Ok(rows.iter().map(|row| (row.get(0), DomainId(row.get::<_, i32>(1) as u32))).collect())
    }

    /// The id of each of these owners that exists, by name.
    pub async fn owner_ids(&mut self, names: Vec<&str>) -> Result<HashMap<String, OwnerId>, StoreError> {
        let rows = self.connection.query("SELECT name, id FROM owners WHERE name = ANY ($1)", &[&names]).await?;
        Ok(rows.iter().map(|row| (row.get(0), OwnerId(row.get(1)))).collect())
    }

    /// When each of the owners with these ids was made.
    pub async fn owners_created_at(&mut self, ids: Vec<i64>) -> Result<HashMap<i64, Time>, StoreError> {
        let sql = "SELECT id, changed_at FROM unnest($1) AS id JOIN feed_entries ON name = 'owner/' || id";
        Ok(self.connection.query(sql, &[&ids]).await?.iter().map(|row| (row.get(0), time_of(row.get(1)))).collect())
    }

    /// Stores an edge's copy of a domain, unless the database's copy is at least as new. Returns whether it was stored.
    pub async fn recover_domain(&mut self, copy: &TableDomain) -> Result<bool, StoreError> {
        let host = copy.register.host.as_str();
        let rows = self.connection.query("SELECT * FROM domains WHERE host = $1", &[&host]).await?;
        if let Some(row) = rows.first() {
            let stored = domain_of(row);
            let is_same = stored.removed == copy.deleted && copy.register == (&stored).into();
            // If neither copy has a time, both date from 0.1.0. The edge's copy then wins, because the edge is ahead.
            if is_same || optional_time(row, "changed_at").is_some_and(|time| Some(time) >= copy.changed_at) {
                return Ok(false);
            }
        } else if let Ok(id) = i32::try_from(copy.id) {
            // Keep the domain's id if it is free. With a new id, its links would briefly answer 410 while the edge
            // switches to its new table.
            let sql = "INSERT INTO domains (id, host, rev, removed) VALUES ($1, $2, 0, true) ON CONFLICT DO NOTHING";
            self.connection.query(sql, &[&id, &host]).await?;
            self.skip_used_ids("domains").await?;
        }

        self.put_domain(Actor::RECOVERY, &copy.register, copy.deleted).await?;
        let sql = "UPDATE domains SET changed_at = $2 WHERE host = $1";
        self.connection.query(sql, &[&host, &copy.changed_at.map(Time::timestamp)]).await.map(|_| true)
    }

    /// Adds a key that the database lacks, or revokes one that the edge has as revoked. A revoked key is never
    /// reinstated.
    pub async fn recover_key(&mut self, key: &KeyEntry) -> Result<KeyChange, StoreError> {
        let (sha256, revoked_at) = (&key.sha256[..], key.revoked_at.map(Time::timestamp));
        let stored =
            self.connection.query("SELECT id, revoked_at IS NULL FROM keys WHERE sha256 = $1", &[&sha256]).await?;
        if let Some(row) = stored.first() {
            if !(row.get(1) && revoked_at.is_some()) {
                return Ok(KeyChange::Unchanged);
            }
            let id: i64 = row.get(0);
            self.connection.query("UPDATE keys SET revoked_at = $2 WHERE id = $1", &[&id, &revoked_at]).await?;
            return self.publish_key(Actor::RECOVERY, KeyId(id)).await.map(|()| KeyChange::Revoked);
        }

        // The key keeps its id if that is free, because people revoke keys by id.
        let sql = "INSERT INTO keys (id, sha256, role, owner_id, rate, quota, domain_ids, created_at, revoked_at,
                                     name, expires_at)
                   OVERRIDING SYSTEM VALUE
                   SELECT CASE WHEN EXISTS (SELECT FROM keys WHERE id = $1) THEN (SELECT max(id) + 1 FROM keys) ELSE $1 END,
                          $2, $3, $4, $5, $6, CASE WHEN $7 THEN ARRAY(SELECT id FROM domains WHERE host = ANY ($8)) END, $9, $10,
                          $11, $12
                   RETURNING id";
        let owner = self.ensure_owner(&key.owner).await?;
        let [rate, quota] = [key.rate, key.quota].map(|number| number.map(i64::from));
        let rows = self
            .connection
            .query(
                sql,
                &[
                    &key.id,
                    &sha256,
                    &key.role.to_string(),
                    &owner.0,
                    &rate,
                    &quota,
                    &key.domains.is_some(),
                    &key.domains.clone().unwrap_or_default(),
                    &key.created_at.timestamp(),
                    &revoked_at,
                    &key.name,
                    &key.expires_at.map(Time::timestamp),
                ],
            )
            .await?;
        self.skip_used_ids("keys").await?;
        self.publish_key(Actor::RECOVERY, KeyId(rows[0].get(0))).await.map(|()| KeyChange::Restored)
    }

    /// Moves a table's identity sequence past the ids that were inserted explicitly.
    async fn skip_used_ids(&mut self, table: &str) -> Result<(), StoreError> {
        let sequence = format!("{table}_id_seq");
        let sql =
            format!("SELECT setval('{sequence}', greatest(last_value, (SELECT max(id) FROM {table}))) FROM {sequence}");
        self.connection.query(&sql, &[]).await.map(drop)
    }

    /// Adds or removes a blocklist entry, unless the database has a change to it that is at least as new. Returns
    /// whether anything changed.
    pub async fn recover_block(&mut self, block: &BlockEntry, changed_at: Time) -> Result<bool, StoreError> {
        if self.entry_changed_at(&EntryValue::Block(block.clone()).name()).await? >= Some(changed_at) {
            return Ok(false);
        }
        if block.removed {
            self.unblock(Actor::RECOVERY, &block.hash, Some(changed_at)).await
        } else {
            self.block(Actor::RECOVERY, &block.hash, &block.entry, block.reason.as_deref(), Some(changed_at))
                .await
                .map(|_| true)
        }
    }
}

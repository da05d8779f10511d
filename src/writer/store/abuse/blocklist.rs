//! The blocklist's entries and sources.

use serde_json::{Value, json};

use crate::link::time::Time;
use crate::wire::api::{AuditSubject, Block, Blocklist, ThreatFeed};
use crate::wire::feed::{BlockEntry, EntryValue};
use crate::writer::model::{Actor, AuditChange, block_key};
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::{column, optional_time, time_of};
use crate::writer::store::transaction::FeedTransaction;

/// Copies the hashes of the entries that admins have added into their source, whose name is empty.
const REBUILD_MANUAL_SOURCE: &str = "UPDATE blocklist_sources SET version = nextval('blocklist_versions'),
                                  hashes = coalesce((SELECT string_agg(hash, '') FROM blocklist_entries), '') WHERE name = '';";

/// One source of blocked hashes: the entries that admins added, a threat feed, or Safe Browsing's hits for one threat.
pub struct BlocklistSource {
    pub version: i64,
    pub threat: Option<i32>,
    /// `None` if the caller has this version already.
    pub hashes: Option<Vec<u8>>,
}

impl Store {
    pub async fn block(
        &self,
        actor: Actor,
        hash: &[u8],
        entry: &str,
        reason: Option<&str>,
    ) -> Result<Block, StoreError> {
        let mut transaction = self.begin_change().await?;
        // With a new time, an entry that a review added is no longer the review's, and stays if that is undone.
        if let Some(added_at) = transaction.blocked_since(hash).await?
            && transaction.count_cases_holding(&block_key(entry, added_at)).await? > 0
        {
            let sql = "UPDATE blocklist_entries SET created_at = clock_timestamp() WHERE hash = $1";
            transaction.connection.query(sql, &[&hash]).await?;
        }
        let block = transaction.block(actor, hash, entry, reason, None).await?;
        transaction.rebuild_manual_blocklist().await?;
        transaction.commit().await.map(|()| block)
    }

    /// Removes an entry. Returns false if there was no such entry.
    pub async fn unblock(&self, actor: Actor, hash: &[u8]) -> Result<bool, StoreError> {
        let mut transaction = self.begin_change().await?;
        let existed = transaction.unblock_now(actor, hash).await?;
        transaction.commit().await.map(|()| existed)
    }

    pub async fn blocklist(&self) -> Result<Blocklist, StoreError> {
        let entries = self.requests.query("SELECT * FROM blocklist_entries ORDER BY entry", &[]).await?;
        let sql = "SELECT name, length(hashes) / 16, loaded_at, error FROM blocklist_sources
                   WHERE name <> '' AND threat IS NULL ORDER BY name";
        let feeds = self.requests.query(sql, &[]).await?;

        let feed_of = |row: &tokio_postgres::Row| ThreatFeed {
            name: row.get(0),
            entries: row.get::<_, i32>(1) as u64,
            loaded_at: optional_time(row, "loaded_at"),
            error: row.get(3),
        };
        Ok(Blocklist { entries: column(&entries, block_of), feeds: column(&feeds, feed_of) })
    }

    /// Every source's version, with its hashes unless the version is among `known_versions`.
    pub async fn blocklist_sources(&self, known_versions: Vec<i64>) -> Result<Vec<BlocklistSource>, StoreError> {
        let sql = "SELECT version, threat, CASE WHEN version <> ALL ($1) THEN hashes END FROM blocklist_sources
                   WHERE version > 0";
        let rows = self.requests.query(sql, &[&known_versions]).await?;
        Ok(column(&rows, |row| BlocklistSource { version: row.get(0), threat: row.get(1), hashes: row.get(2) }))
    }

    /// Stores the hashes that were loaded from a threat feed, or the error. After an error, the previous hashes still
    /// apply.
    pub async fn put_feed(&self, name: &str, loaded: Result<&[u8], &str>) -> Result<(), StoreError> {
        self.jobs.query("INSERT INTO blocklist_sources (name) VALUES ($1) ON CONFLICT DO NOTHING", &[&name]).await?;
        let sql = "UPDATE blocklist_sources SET error = $3, wanted_at = now(), loaded_at = CASE WHEN $3 IS NULL THEN now() ELSE loaded_at END,
                       version = CASE WHEN $2 <> hashes THEN nextval('blocklist_versions') ELSE version END,
                       hashes = CASE WHEN $2 <> hashes THEN $2 ELSE hashes END WHERE name = $1";
        self.jobs.query(sql, &[&name, &loaded.ok(), &loaded.err()]).await.map(drop)
    }

    /// Marks this writer's threat feeds as still wanted, and drops those that no writer has wanted for ten minutes.
    /// Dropping a feed also gives the manual entries a new version, so that the blocklist never returns to an earlier
    /// version.
    pub async fn keep_feeds(&self, names: Vec<&str>) -> Result<(), StoreError> {
        self.jobs.query("UPDATE blocklist_sources SET wanted_at = now() WHERE name = ANY ($1)", &[&names]).await?;
        let sql = "WITH dropped AS (DELETE FROM blocklist_sources WHERE name <> '' AND wanted_at < now() - interval '10 minutes'
                       AND pg_postmaster_start_time() < now() - interval '10 minutes' RETURNING true)
                   UPDATE blocklist_sources SET version = nextval('blocklist_versions') WHERE name = '' AND EXISTS (SELECT FROM dropped)";
        self.jobs.query(sql, &[]).await.map(drop)
    }
}

impl FeedTransaction {
    /// When an entry was added. `None` if there is no such entry.
    pub async fn blocked_since(&mut self, hash: &[u8]) -> Result<Option<Time>, StoreError> {
        let rows = self.connection.query("SELECT created_at FROM blocklist_entries WHERE hash = $1", &[&hash]).await?;
        Ok(rows.first().map(|row| time_of(row.get(0))))
    }

    /// Adds an entry, and returns its time. If it is there already, this changes nothing and returns `None`.
    pub async fn block_if_absent(
        &mut self,
        actor: Actor,
        hash: &[u8],
        entry: &str,
        reason: &str,
    ) -> Result<Option<Time>, StoreError> {
        if self.blocked_since(hash).await?.is_some() {
            return Ok(None);
        }
        let block = self.block(actor, hash, entry, Some(reason), None).await?;
        self.rebuild_manual_blocklist().await.map(|()| Some(block.created_at))
    }

    /// Removes an entry, and returns whether it existed.
    pub async fn unblock_now(&mut self, actor: Actor, hash: &[u8]) -> Result<bool, StoreError> {
        let existed = self.unblock(actor, hash, None).await?;
        if existed {
            self.rebuild_manual_blocklist().await?;
        }
        Ok(existed)
    }

    /// Adds an entry. It takes effect once `rebuild_manual_blocklist` is called.
    pub(in crate::writer::store) async fn block(
        &mut self,
        actor: Actor,
        hash: &[u8],
        entry: &str,
        reason: Option<&str>,
        changed_at: Option<Time>,
    ) -> Result<Block, StoreError> {
        let stored = self.connection.query("SELECT * FROM blocklist_entries WHERE hash = $1", &[&hash]).await?;
        let sql =
            "INSERT INTO blocklist_entries (hash, entry, reason, created_at) VALUES ($1, $2, $3, coalesce($4, now()))
                   ON CONFLICT (hash) DO UPDATE SET reason = coalesce($3, blocklist_entries.reason) RETURNING *";
        let rows = self.connection.query(sql, &[&hash, &entry, &reason, &changed_at.map(Time::timestamp)]).await?;
        let block = block_of(&rows[0]);
        let change = AuditChange::between(stored.first().map(audited_values), Some(audited_values(&rows[0])));
        self.audit(actor, AuditSubject::Blocklist, &block.entry, change).await?;

        let (entry, reason) = (block.entry.clone(), block.reason.clone());
        let value = EntryValue::Block(BlockEntry { hash: hash.into(), entry, reason, removed: false });
        self.publish(&value, changed_at).await.map(|()| block)
    }

    /// Removes an entry, and returns whether it existed. It takes effect once `rebuild_manual_blocklist` is called.
    pub(in crate::writer::store) async fn unblock(
        &mut self,
        actor: Actor,
        hash: &[u8],
        changed_at: Option<Time>,
    ) -> Result<bool, StoreError> {
        let sql = "DELETE FROM blocklist_entries WHERE hash = $1 RETURNING *";
        let removed = self.connection.query(sql, &[&hash]).await?.pop();
        if let Some(row) = &removed {
            let change = AuditChange::between(Some(audited_values(row)), None);
            self.audit(actor, AuditSubject::Blocklist, row.get("entry"), change).await?;
        }

        let existed = removed.is_some();
        // Recovery records the removal even if the entry is absent. Otherwise an edge with an older copy could bring
        // the entry back.
        if existed || changed_at.is_some() {
            let value = BlockEntry { hash: hash.into(), entry: String::new(), reason: None, removed: true };
            self.publish(&EntryValue::Block(value), changed_at).await?;
        }
        Ok(existed)
    }

    pub async fn rebuild_manual_blocklist(&mut self) -> Result<(), StoreError> {
        self.connection.script(REBUILD_MANUAL_SOURCE).await.map(drop)
    }
}

fn audited_values(row: &tokio_postgres::Row) -> Value {
    let Block { entry, reason, .. } = block_of(row);
    json!({"entry": entry, "reason": reason})
}

fn block_of(row: &tokio_postgres::Row) -> Block {
    Block { entry: row.get("entry"), reason: row.get("reason"), created_at: time_of(row.get("created_at")) }
}

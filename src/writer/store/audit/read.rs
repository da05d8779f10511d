//! Reading entries of the audit log by their ids.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::Row;

use super::write::maker_of;
use crate::wire::api::{ActorKind, AuditActor, AuditSubject, AuditValues};
use crate::writer::model::{AuditChange, OwnerId, StoredEntry, StoredLink};
use crate::writer::store::links::read::id_of;
use crate::writer::store::pools::Store;
use crate::writer::store::postgres::StoreError;
use crate::writer::store::rows::time_of;

fn actor_of(actor: &str, key_id: Option<i64>) -> AuditActor {
    let kind = actor.parse().unwrap_or(ActorKind::Job);
    AuditActor { kind, key_id, owner: None, name: (kind == ActorKind::Job).then(|| actor.into()) }
}

/// The entry for the creation of a link that has not changed since.
fn creation_of(row: &Row) -> StoredEntry {
    let (link, (actor, key_id)) = (StoredLink::read(row), maker_of(row));
    StoredEntry {
        id: row.get("seq"),
        time: time_of(row.get("changed_at")),
        actor: actor_of(actor, key_id),
        subject: AuditSubject::Link,
        link: Some(link.id()),
        name: None,
        owner: Some(link.content.owner),
        previous_owner: None,
        change: AuditChange::of_new_link(&link.content),
    }
}

fn entry_of(row: &Row) -> StoredEntry {
    let values = |column: &str| -> Option<AuditValues> {
        row.get::<_, Option<&str>>(column).map(|json| serde_json::from_str(json).expect("stored values are an object"))
    };
    let subject = row.get::<_, &str>("subject").parse().expect("a stored subject is known");
    let action = row.get::<_, &str>("action").parse().expect("a stored action is known");
    StoredEntry {
        id: row.get("id"),
        time: time_of(row.get("changed_at")),
        actor: actor_of(row.get("actor"), row.get("key_id")),
        subject,
        link: (subject == AuditSubject::Link).then(|| id_of(row)),
        name: row.get("name"),
        owner: row.get::<_, Option<i64>>("owner_id").map(OwnerId),
        previous_owner: row.get::<_, Option<i64>>("previous_owner_id").map(OwnerId),
        change: AuditChange { action, before: values("before"), after: values("after") },
    }
}

impl Store {
    /// The newest first, with their actors' owners and names.
    pub async fn audit_entries(&self, ids: Vec<i64>) -> Result<Vec<StoredEntry>, StoreError> {
        let mut connection = self.requests.get().await?;
        let links =
            connection.query("SELECT * FROM links WHERE seq = ANY ($1) AND has_history IS NULL", &[&ids]).await?;
        let logged = connection.query("SELECT * FROM audit_log WHERE id = ANY ($1)", &[&ids]).await?;
        let all = links.iter().map(creation_of).chain(logged.iter().map(entry_of));
        let mut entries: BTreeMap<i64, StoredEntry> = all.map(|entry| (entry.id, entry)).collect();

        let keys = Vec::from_iter(entries.values().filter_map(|entry| entry.actor.key_id));
        let sql = "SELECT keys.id, owners.name, keys.name FROM keys JOIN owners ON owners.id = owner_id
                   WHERE keys.id = ANY ($1)";
        let rows = connection.query(sql, &[&keys]).await?;
        let keys: HashMap<i64, &Row> = rows.iter().map(|row| (row.get(0), row)).collect();
        for StoredEntry { actor, .. } in entries.values_mut() {
            if let Some(key) = actor.key_id.and_then(|id| keys.get(&id)) {
                (actor.owner, actor.name) = (key.get(1), key.get(2));
            }
        }
        Ok(entries.into_values().rev().collect())
    }

    /// The names of the owners that these entries' links had.
    pub async fn owners_in(&self, entries: &[StoredEntry]) -> Result<HashMap<OwnerId, String>, StoreError> {
        let owners = entries.iter().flat_map(|entry| [entry.owner, entry.previous_owner]).flatten();
        let ids = Vec::from_iter(owners.map(|owner| owner.0));
        let rows = self.requests.query("SELECT id, name FROM owners WHERE id = ANY ($1)", &[&ids]).await?;
        Ok(rows.iter().map(|row| (OwnerId(row.get(0)), row.get(1))).collect())
    }
}

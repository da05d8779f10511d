//! Adding entries to the audit log.

use std::collections::HashMap;

use jiff::Timestamp;
use tokio_postgres::Row;

use crate::wire::api::{ActorKind, AuditAction, AuditSubject, AuditValues};
use crate::writer::model::{Actor, AuditChange, LinkContent, StoredLink, without_credentials};
use crate::writer::store::ids::{IS_IN_ID_SET, IdSet};
use crate::writer::store::links::read::id_of;
use crate::writer::store::postgres::{Param, StoreError};
use crate::writer::store::rows::column;
use crate::writer::store::transaction::FeedTransaction;

/// The values of the columns `actor` and `key_id`.
pub type ActorColumns = (&'static str, Option<i64>);

fn actor_columns(actor: Actor) -> ActorColumns {
    match actor {
        Actor::Key(key) => (ActorKind::Key.into(), Some(key.0)),
        Actor::ManageToken => (ActorKind::ManageToken.into(), None),
        Actor::Anonymous => (ActorKind::Anonymous.into(), None),
        Actor::Command => (ActorKind::Command.into(), None),
        Actor::Job(name) => (name, None),
    }
}

/// Who made the link in a row of `links`.
pub fn maker_of(link: &Row) -> ActorColumns {
    match link.get::<_, Option<i64>>("maker") {
        Some(key) if key > 0 => (ActorKind::Key.into(), Some(key)),
        Some(_) => (ActorKind::Anonymous.into(), None),
        None => (ActorKind::Unknown.into(), None),
    }
}

fn json(values: Option<&AuditValues>) -> Option<String> {
    values.map(|values| serde_json::to_string(values).expect("values are plain data"))
}

struct LinkEntry<'a> {
    /// The link's row before the change.
    row: &'a Row,
    /// The link's `seq` and when it was stored, if this is the entry for its creation.
    creation: Option<(i64, Timestamp)>,
    actor: ActorColumns,
    owner: i64,
    previous_owner: Option<i64>,
    change: AuditChange,
}

impl FeedTransaction {
    /// Records a change to anything but a link. It records nothing if no field has changed.
    pub async fn audit(
        &mut self,
        actor: Actor,
        subject: AuditSubject,
        name: &str,
        change: AuditChange,
    ) -> Result<(), StoreError> {
        if change.is_empty() {
            return Ok(());
        }
        let sql = "INSERT INTO audit_log (id, code, name, subject, action, actor, key_id, before, after)
                   VALUES (nextval('revs'), '', $1, $2, $3, $4, $5, $6, $7)";
        let name = without_credentials(name.into());
        let (subject, action): (&str, &str) = (subject.into(), change.action.into());
        let ((actor, key), before, after) =
            (actor_columns(actor), json(change.before.as_ref()), json(change.after.as_ref()));
        self.connection.query(sql, &[&name, &subject, &action, &actor, &key, &before, &after]).await.map(drop)
    }

    /// Records how these links differ from their rows. The caller must then store them, and set `has_history`.
    pub(in crate::writer::store) async fn audit_links(
        &mut self,
        actor: Actor,
        links: &[&StoredLink],
    ) -> Result<(), StoreError> {
        if links.is_empty() {
            return Ok(());
        }
        let ids = IdSet::new(links.iter().map(|link| (link.domain, link.code.as_str())));
        let rows = self.connection.query(&format!("SELECT * FROM links WHERE {IS_IN_ID_SET}"), &ids.params()).await?;

        let edited: HashMap<_, _> = links.iter().map(|link| (link.id(), &link.content)).collect();
        self.audit_rows(actor, &rows, |row, link| link.clone_from(edited[&id_of(row)])).await
    }

    /// Records an edit of the links that have these revisions. The caller must then make the same edit, and set
    /// `has_history`.
    pub(in crate::writer::store) async fn audit_revisions(
        &mut self,
        actor: Actor,
        revs: Vec<i64>,
        edit: impl Fn(i64, &mut LinkContent),
    ) -> Result<(), StoreError> {
        let rows = self.connection.query("SELECT * FROM links WHERE rev = ANY ($1)", &[&revs]).await?;
        self.audit_rows(actor, &rows, |row, link| edit(row.get("rev"), link)).await
    }

    async fn audit_rows(
        &mut self,
        actor: Actor,
        rows: &[Row],
        edit: impl Fn(&Row, &mut LinkContent),
    ) -> Result<(), StoreError> {
        let (mut entries, mut erased) = (Vec::new(), Vec::new());
        for row in rows {
            let before = StoredLink::read(row).content;
            let mut after = before.clone();
            edit(row, &mut after);
            self.note_link_change(&id_of(row), Some(&before), &after);
            let change = AuditChange::of_link(&before, &after);

            if change.action == AuditAction::Erased {
                erased.push(id_of(row));
            }
            if row.get::<_, Option<bool>>("has_history").is_none() && !before.deleted {
                let mut created = AuditChange::of_new_link(&before);
                created.after.take_if(|_| after.is_erased());
                entries.push(LinkEntry {
                    row,
                    creation: Some((row.get("seq"), row.get("changed_at"))),
                    actor: maker_of(row),
                    owner: before.owner.0,
                    previous_owner: None,
                    change: created,
                });
            }
            let previous_owner = (before.owner != after.owner).then_some(before.owner.0);
            if previous_owner.is_some() || !change.is_empty() {
                let (actor, owner) = (actor_columns(actor), after.owner.0);
                entries.push(LinkEntry { row, creation: None, actor, owner, previous_owner, change });
            }
        }

        // Every erasure passes through here, and a report can quote where its link led.
        self.delete_cases(&erased).await?;
        let is_unfinished = !erased.is_empty() && self.erase_history(&erased, i64::MAX).await?;
        self.add_link_entries(&entries, is_unfinished).await
    }

    async fn add_link_entries(&mut self, entries: &[LinkEntry<'_>], is_unfinished: bool) -> Result<(), StoreError> {
        if entries.is_empty() {
            return Ok(());
        }
        const COPIED: &str = "code, domain_id, owner_id, previous_owner_id, action, actor, key_id, before, after";
        let sql = format!(
            "INSERT INTO audit_log (id, changed_at, subject, is_unfinished, {COPIED})
             SELECT coalesce(seq, nextval('revs')), coalesce(stored_at, statement_timestamp()), 'link',
                 CASE WHEN $12 AND action = 'erased' THEN true END, {COPIED}
             FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) AS given (seq, stored_at, {COPIED})
             WHERE seq IS NULL OR seq > (SELECT audit_start_rev FROM installation)"
        );
        let params: [&dyn Param; _] = [
            &column(entries, |entry| entry.creation.map(|(seq, _)| seq)),
            &column(entries, |entry| entry.creation.map(|(_, stored_at)| stored_at)),
            &column(entries, |entry| entry.row.get::<_, &str>("code")),
            &column(entries, |entry| entry.row.get::<_, i32>("domain_id")),
            &column(entries, |entry| entry.owner),
            &column(entries, |entry| entry.previous_owner),
            &column(entries, |entry| <&str>::from(entry.change.action)),
            &column(entries, |entry| entry.actor.0),
            &column(entries, |entry| entry.actor.1),
            &column(entries, |entry| json(entry.change.before.as_ref())),
            &column(entries, |entry| json(entry.change.after.as_ref())),
            &is_unfinished,
        ];
        self.connection.query(&sql, &params).await.map(drop)
    }
}

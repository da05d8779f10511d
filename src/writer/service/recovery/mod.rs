//! Recovery after a restore: giving the database back what an edge has and the backup lacks.
//!
//! Sending the same table again, or several edges' tables in any order, ends in the same state.

mod links;
mod merge;

use std::sync::Arc;

use crate::link::quoted;
use crate::wire::api::{Edge, EdgeState, RECOVERY_ITEMS_MAX, Recovered, Recovery, RecoveryMode, TableEdge};
use crate::wire::feed::{Entry, EntryValue};
use crate::writer::error::ServiceError;
use crate::writer::model::OwnerId;
use crate::writer::service::auth::{Caller, KeyService};
use crate::writer::service::replication::EntrySigner;
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{FeedTransaction, KeyChange, Store, StoreError};

/// Recovers from tables. It needs no running writer, so `carom serve --restore` uses it before the API opens.
pub struct Recoverer {
    store: Store,
    signer: EntrySigner,
    /// Becomes the owner of the links whose owner the edge does not know.
    fallback_owner: OwnerId,
}

impl Recoverer {
    pub async fn new(store: Store, fallback_owner: OwnerId) -> Result<Self, StoreError> {
        Ok(Self { signer: EntrySigner::new(&store.secrets().await?.token_key), store, fallback_owner })
    }

    /// Recovers one chunk of a table, in one transaction.
    pub async fn recover(&self, chunk: Recovery, mode: RecoveryMode) -> Result<Recovered, ServiceError> {
        if chunk.items() > RECOVERY_ITEMS_MAX {
            let limit = format!("a request takes at most {RECOVERY_ITEMS_MAX} domains, entries and links");
            return Err(ServiceError::invalid(format!("{limit}; `carom import` sends a table of any size")));
        }
        chunk.domains.iter().try_for_each(|domain| links::check_domain(&domain.register))?;
        let links = chunk.links.into_iter().map(links::check).collect::<Result<Vec<_>, _>>()?;

        let may_be_incomplete = chunk.edge.as_ref().is_some_and(|edge| edge.bounded);
        let mut recovered = Recovered { may_be_incomplete, ..Recovered::default() };
        let mut transaction = self.store.begin_change().await?;
        for domain in &chunk.domains {
            let has_changed = transaction.recover_domain(domain).await?;
            recovered.domains += u64::from(has_changed);
            if has_changed && domain.register.ignore_case {
                // Visitors have relied on the setting, so it comes back even if two owners' links then meet.
                for id in transaction.domain_ids(vec![&domain.register.host]).await?.into_values() {
                    super::links::mark_other_cases(&mut transaction, id).await?;
                }
            }
        }
        for entry in &chunk.entries {
            self.recover_entry(&mut transaction, entry, &mut recovered).await?;
        }
        if recovered.blocklist_changes > 0 {
            transaction.rebuild_manual_blocklist().await?;
        }
        links::recover(&mut transaction, links, self.fallback_owner, mode, &mut recovered).await?;

        if mode.dry_run {
            transaction.roll_back().await?;
        } else {
            transaction.commit().await?;
            if let Some(edge) = &chunk.edge {
                self.release(edge).await?;
            }
        }
        Ok(recovered)
    }

    async fn recover_entry(
        &self,
        transaction: &mut FeedTransaction,
        entry: &Entry,
        recovered: &mut Recovered,
    ) -> Result<(), ServiceError> {
        let value = serde_json::from_str(&entry.value).map_err(|_| {
            ServiceError::field("entries", format!("{} is damaged, or from a newer Carom", quoted(&entry.name)))
        })?;
        match value {
            // Owners are made when a key or a link names them.
            EntryValue::Owner { .. } => {}
            _ if !self.signer.has_signed(entry) => recovered.unsigned += 1,
            EntryValue::Key(key) => match transaction.recover_key(&key).await? {
                KeyChange::Unchanged => {}
                KeyChange::Restored => recovered.keys_restored += 1,
                KeyChange::Revoked => recovered.keys_revoked += 1,
            },
            EntryValue::Block(block) => {
                recovered.blocklist_changes += u64::from(transaction.recover_block(&block, entry.changed_at).await?);
            }
        }
        Ok(())
    }

    /// Lets the edge drop its table, now that the database has all of it.
    async fn release(&self, edge: &TableEdge) -> Result<(), ServiceError> {
        crate::link::labels::line(&edge.edge, 200).map_err(|cause| ServiceError::field("edge", cause))?;
        let was_ahead = match edge.commit {
            None => self.store.dismiss_edge(&edge.edge).await?,
            Some(commit) if self.store.has_commit(commit).await? => {
                let is_ahead = |listed: &Edge| listed.id == edge.edge && listed.state == EdgeState::Ahead;
                if self.store.edges().await?.iter().any(is_ahead) {
                    return Err(stale(edge));
                }
                false
            }
            Some(commit) if self.store.release_edge(&edge.edge, commit).await? => true,
            Some(_) => return Err(stale(edge)),
        };
        if was_ahead {
            self.store.end_all_sessions().await?;
        }
        Ok(())
    }
}

fn stale(edge: &TableEdge) -> ServiceError {
    let advice = "so it keeps its table and creates stay paused; export its table again";
    ServiceError::conflict(format!("the edge {} has changes that are newer than this export, {advice}", edge.edge))
}

/// Recovery on a running writer, which must also bring its caches up to date.
pub struct RecoveryService {
    store: Store,
    settings: Arc<SettingsCache>,
    keys: Arc<KeyService>,
}

impl RecoveryService {
    pub(super) fn new(store: Store, settings: Arc<SettingsCache>, keys: Arc<KeyService>) -> Self {
        Self { store, settings, keys }
    }

    pub async fn recover(
        &self,
        caller: &Caller,
        chunk: Recovery,
        mode: RecoveryMode,
    ) -> Result<Recovered, ServiceError> {
        let recovered = Recoverer::new(self.store.clone(), caller.owner()).await?.recover(chunk, mode).await?;
        if recovered.keys_revoked > 0 {
            self.keys.clear_cache();
        }
        self.settings.refresh().await?;
        Ok(recovered)
    }
}

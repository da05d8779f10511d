//! Managing the blocklist.

use std::sync::Arc;

use super::{reach, threat_feeds};
use crate::config::Secret;
use crate::link::labels;
use crate::link::labels::TITLE_BYTES_MAX;
use crate::wire::api::{Block, BlockReach, Blocklist, NewBlock};
use crate::writer::error::ServiceError;
use crate::writer::model::{Actor, Threat};
use crate::writer::service::settings::{BlocklistEntry, SettingsCache};
use crate::writer::store::{Store, StoreError};

fn parse_entry(given: &str) -> Result<BlocklistEntry, ServiceError> {
    BlocklistEntry::parse_manual(given)
        .ok_or_else(|| ServiceError::field("entry", "give a host, such as phish.example, or a whole URL"))
}

fn parse_reason(new: &NewBlock) -> Result<Option<String>, ServiceError> {
    labels::line(new.reason.as_deref().unwrap_or_default(), TITLE_BYTES_MAX)
        .map_err(|cause| ServiceError::field("reason", cause))
}

/// Adds, lists and removes entries. The sweeps then apply the list to existing links and domains.
pub struct BlocklistService {
    store: Store,
    settings: Arc<SettingsCache>,
}

impl BlocklistService {
    pub fn new(store: Store, settings: Arc<SettingsCache>) -> Self {
        Self { store, settings }
    }

    pub async fn add(&self, actor: Actor, new: NewBlock) -> Result<Block, ServiceError> {
        let BlocklistEntry { text, hash } = parse_entry(&new.entry)?;
        let reason = parse_reason(&new)?;
        let block = self.store.block(actor, &hash, &text, reason.as_deref()).await?;
        self.settings.refresh().await?;
        Ok(block)
    }

    /// What `add` would block.
    pub async fn reach(&self, new: &NewBlock) -> Result<BlockReach, ServiceError> {
        let entry = parse_entry(&new.entry)?;
        parse_reason(new)?;
        Ok(reach::measure(&self.store, entry).await?)
    }

    /// Removes an entry that an admin made, or a Safe Browsing hit.
    pub async fn remove(&self, actor: Actor, entry: &str) -> Result<(), ServiceError> {
        let hash = parse_entry(entry)?.hash;
        let was_entry = self.store.unblock(actor, &hash).await?;
        if self.store.remove_hits(vec![&hash]).await? {
            self.store.publish_hits().await?;
        } else if !was_entry {
            return Err(ServiceError::not_found(
                "entry: no admin has added this entry; a threat feed's entries cannot be removed",
            ));
        }

        self.settings.refresh().await?;
        Ok(())
    }

    /// The blocklist as admins see it: their own entries, then Safe Browsing's hits, each with Google's advisory.
    pub async fn list(&self) -> Result<Blocklist, ServiceError> {
        let mut list = self.store.blocklist().await?;
        for hit in self.store.hits_in_force().await? {
            let reason = Threat::from_number(hit.threat).map(Threat::advisory);
            list.entries.push(Block { entry: hit.url, reason, created_at: hit.created_at });
        }
        Ok(list)
    }

    /// Downloads a threat feed and stores its entries.
    pub async fn refresh_feed(&self, source: &Secret) -> Result<(), StoreError> {
        threat_feeds::refresh(source, &self.store).await
    }

    /// Records that this writer still uses these feeds, so that they are not deleted as unused.
    pub async fn keep_feeds(&self, sources: &[Secret]) -> Result<(), StoreError> {
        let names: Vec<String> = sources.iter().map(threat_feeds::name).collect();
        self.store.keep_feeds(names.iter().map(String::as_str).collect()).await
    }
}

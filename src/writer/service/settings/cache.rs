//! Keeping the writer's snapshot of the domains and the blocklist up to date.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwap;

use super::snapshot::SettingsSnapshot;
use crate::link::{DomainId, PublicUrl};
use crate::writer::model::StoredDomain;
use crate::writer::store::{DomainsVersion, Store, StoreError};

/// Holds the latest `SettingsSnapshot`. A job refreshes it twice a second, and a service does so after changing a
/// setting.
pub struct SettingsCache {
    store: Store,
    current: ArcSwap<SettingsSnapshot>,
    /// Locked during a refresh. It holds the version that the last refresh saw.
    refreshing: tokio::sync::Mutex<DomainsVersion>,
    /// Refreshes are numbered, so that all callers who wait for one can share the next.
    last_begun: AtomicU64,
    last_finished: AtomicU64,
}

impl SettingsCache {
    pub async fn load(store: Store, public_url: PublicUrl) -> Result<Self, StoreError> {
        let cache = Self {
            store,
            current: ArcSwap::from_pointee(SettingsSnapshot::empty(public_url)),
            refreshing: tokio::sync::Mutex::default(),
            last_begun: AtomicU64::new(0),
            last_finished: AtomicU64::new(0),
        };
        cache.refresh().await?;
        Ok(cache)
    }

    pub fn get(&self) -> Arc<SettingsSnapshot> {
        self.current.load_full()
    }

    pub async fn refresh(&self) -> Result<Arc<SettingsSnapshot>, StoreError> {
        let begun_before = self.last_begun.load(SeqCst);
        let mut seen = self.refreshing.lock().await;
        if self.last_finished.load(SeqCst) > begun_before {
            return Ok(self.get());
        }
        let number = self.last_begun.fetch_add(1, SeqCst) + 1;

        if !seen.not_ready.is_empty() {
            self.store.mark_domains_ready().await?;
        }

        let (versions, domains_version) = tokio::try_join!(self.store.versions(), self.store.domains_version(&seen))?;
        let mut snapshot = self.read_domains(&domains_version).await?;
        if versions.blocklist != snapshot.versions.blocklist {
            snapshot.blocklist =
                snapshot.blocklist.updated(self.store.blocklist_sources(snapshot.blocklist.versions()).await?);
        }

        snapshot.versions = versions;
        self.current.store(Arc::new(snapshot));
        *seen = domains_version;
        self.last_finished.store(number, SeqCst);
        Ok(self.get())
    }

    /// The current snapshot, updated with the domains that have changed since it was read.
    async fn read_domains(&self, version: &DomainsVersion) -> Result<SettingsSnapshot, StoreError> {
        let old = self.get();
        let mut snapshot = SettingsSnapshot::clone(&old);
        if version.is_other_history || version.rev < snapshot.domains_rev() {
            snapshot = snapshot.without_domains();
        }

        // Mark domains as ready before newer ones are read, since `version` says nothing about those.
        let now_ready = snapshot
            .stored_domains()
            .filter(|existing| !existing.is_ready && !version.not_ready.contains(&existing.domain.id));
        let now_ready = now_ready.map(|existing| StoredDomain { is_ready: true, ..existing.clone() }).collect();
        snapshot = snapshot.with_domains(now_ready);

        let mut has_more = snapshot.domains_rev() < version.rev;
        while has_more {
            let page = self.store.domains_after(snapshot.domains_rev()).await?;
            for stored in page.domains {
                // Share an unchanged domain with the old snapshot, so that reading all domains again does not double
                // their memory.
                let same = old.shared_domain(stored.domain.id).filter(|existing| ***existing == stored);
                snapshot.insert(same.cloned().unwrap_or_else(|| Arc::new(stored)));
            }
            has_more = page.has_more;
        }
        Ok(snapshot)
    }

    /// The snapshot, refreshed first if it lacks this domain. Ids only grow, so it then has the older domains too.
    pub async fn get_with_newest(&self, newest: Option<DomainId>) -> Result<Arc<SettingsSnapshot>, StoreError> {
        let snapshot = self.get();
        if newest.is_none_or(|id| snapshot.knows(id)) { Ok(snapshot) } else { self.refresh().await }
    }

    /// The snapshot, refreshed first if a named domain is unknown or not ready, since another writer may just have
    /// added it.
    pub async fn get_with_domains<'a>(
        &self,
        names: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Result<Arc<SettingsSnapshot>, StoreError> {
        let snapshot = self.get();
        if names.into_iter().all(|name| snapshot.open_domain(name).is_ok()) {
            Ok(snapshot)
        } else {
            self.refresh().await
        }
    }
}

//! The database's housekeeping. A method that returns a bool says whether more work is waiting.

use crate::config::ExpiredGrace;
use crate::writer::store::{Store, StoreError};

/// The periodic work that keeps the database small and unblocked.
pub struct Maintenance {
    store: Store,
    expired_grace: Option<ExpiredGrace>,
}

impl Maintenance {
    pub fn new(store: Store, expired_grace: Option<ExpiredGrace>) -> Self {
        Self { store, expired_grace }
    }

    pub async fn is_database_reachable(&self) -> bool {
        self.store.head().await.is_ok()
    }

    pub async fn reclaim_links(&self) -> Result<bool, StoreError> {
        self.store.reclaim_links(self.expired_grace).await
    }

    pub async fn finish_prepared_transactions(&self) -> Result<(), StoreError> {
        self.store.finish_prepared_transactions().await
    }

    /// Frees the feed's lock if a writer has hung while holding it.
    pub async fn free_stuck_lock(&self) -> Result<(), StoreError> {
        self.store.free_stuck_lock().await
    }

    pub async fn delete_old_rows(&self) -> Result<bool, StoreError> {
        self.store.delete_old_rows().await
    }
}

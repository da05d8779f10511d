//! The sinks as this writer knows them, each with its client.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::writer::model::{SinkId, StoredSink};
use crate::writer::sinks::SinkClient;
use crate::writer::store::{Store, StoreError};

pub struct ActiveSink {
    pub settings: StoredSink,
    pub client: SinkClient,
}

/// A job refreshes it twice a second, and `SinkService` does so after each change.
pub struct SinkRegistry {
    store: Store,
    current: ArcSwap<Vec<Arc<ActiveSink>>>,
    /// Locked during a refresh, so that an older read cannot replace a newer one.
    refreshing: tokio::sync::Mutex<()>,
}

impl SinkRegistry {
    pub async fn load(store: Store) -> Result<Self, StoreError> {
        let registry = Self { store, current: ArcSwap::default(), refreshing: tokio::sync::Mutex::default() };
        registry.refresh().await?;
        Ok(registry)
    }

    /// Every sink, in the order of their names.
    pub fn all(&self) -> Arc<Vec<Arc<ActiveSink>>> {
        self.current.load_full()
    }

    pub fn get(&self, id: SinkId) -> Option<Arc<ActiveSink>> {
        self.current.load().iter().find(|sink| sink.settings.id == id).cloned()
    }

    /// Reads the sinks again. One that has not changed keeps its client, and so its connections.
    pub async fn refresh(&self) -> Result<Arc<Vec<Arc<ActiveSink>>>, StoreError> {
        let _refreshing = self.refreshing.lock().await;
        let mut sinks = Vec::new();
        for settings in self.store.sinks().await? {
            let unchanged = self.get(settings.id).filter(|known| known.settings == settings);
            sinks.push(unchanged.unwrap_or_else(|| {
                Arc::new(ActiveSink { client: SinkClient::new(settings.kind, settings.connection.clone()), settings })
            }));
        }
        self.current.store(Arc::new(sinks));
        Ok(self.all())
    }
}

//! The sinks as this writer knows them, each with its client.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::Semaphore;

use crate::writer::error::ServiceError;
use crate::writer::model::{SinkId, StoredSink};
use crate::writer::sinks::SinkClient;
use crate::writer::store::{Store, StoreError};

/// How many edges' clicks one writer passes to one sink at a time.
const SHIPMENTS_MAX: usize = 8;

pub struct ActiveSink {
    pub settings: StoredSink,
    pub client: SinkClient,
    pub shipments: Semaphore,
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

    /// Like `get`, and also finds a sink that another writer has just added.
    pub async fn find(&self, id: SinkId) -> Result<Arc<ActiveSink>, ServiceError> {
        if self.get(id).is_none() {
            self.refresh().await?;
        }
        self.get(id).ok_or_else(|| ServiceError::not_found("the sink has been removed"))
    }

    /// Reads the sinks again. One that has not changed keeps its client, and so its connections.
    pub async fn refresh(&self) -> Result<Arc<Vec<Arc<ActiveSink>>>, StoreError> {
        let _refreshing = self.refreshing.lock().await;
        let mut sinks = Vec::new();
        for settings in self.store.sinks().await? {
            let unchanged = self.get(settings.id).filter(|known| known.settings == settings);
            sinks.push(unchanged.unwrap_or_else(|| {
                Arc::new(ActiveSink {
                    client: SinkClient::new(settings.kind, settings.connection.clone()),
                    settings,
                    shipments: Semaphore::new(SHIPMENTS_MAX),
                })
            }));
        }
        self.current.store(Arc::new(sinks));
        Ok(self.all())
    }
}

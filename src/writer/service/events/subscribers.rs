//! Which sinks and tails there are, and telling the edges.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::wire::event::{EventType, PersonalField};
use crate::wire::event_spool::{SinkRoute, SinksRequest, SinksResponse, routes_version};
use crate::writer::error::ServiceError;
use crate::writer::model::{SinkId, Subscriber};
use crate::writer::store::Store;

/// However many edges poll, they cost one query this often.
const AGE_MAX: Duration = Duration::from_millis(200);
const EDGE_ID_BYTES_MAX: usize = 100;

type List = Arc<Vec<Subscriber>>;

pub struct Subscribers {
    store: Store,
    /// The last query's result, and when it began. Locked during a query, so that those who wait can share the next.
    last_read: Mutex<Option<(Instant, Result<List, ServiceError>)>>,
}

/// What edges must know of the subscribers that take clicks.
fn routes(subscribers: &[Subscriber]) -> Vec<SinkRoute> {
    let route = |subscriber: &Subscriber| SinkRoute {
        id: subscriber.id.0,
        is_temporary: subscriber.is_tail,
        domain: subscriber.domain,
        owner_id: subscriber.owner_id.map(|owner| owner.0 as u64),
        // A tail takes or drops its clicks at once, so none pile up.
        needs_inbox: !subscriber.is_tail && (subscriber.tag.is_some() || subscriber.owner.is_some()),
        includes_ip: subscriber.include.contains(&PersonalField::Ip),
        includes_user_agent: subscriber.include.contains(&PersonalField::UserAgent),
        includes_referrer_url: subscriber.include.contains(&PersonalField::ReferrerUrl),
    };
    subscribers.iter().filter(|subscriber| subscriber.events.contains(&EventType::Clicked)).map(route).collect()
}

impl Subscribers {
    pub fn new(store: Store) -> Self {
        Self { store, last_read: Mutex::default() }
    }

    /// The list as it was at most `age_max` before this call.
    async fn read(&self, age_max: Duration) -> Result<List, ServiceError> {
        let asked_at = Instant::now();
        let mut last_read = self.last_read.lock().await;
        if let Some((_, result)) = last_read.as_ref().filter(|(began_at, _)| *began_at + age_max >= asked_at) {
            return result.clone();
        }
        let began_at = Instant::now();
        let result = self.store.subscribers().await.map(Arc::new).map_err(ServiceError::from);
        last_read.insert((began_at, result)).1.clone()
    }

    pub async fn find(&self, id: SinkId) -> Result<Subscriber, ServiceError> {
        for age_max in [AGE_MAX, Duration::ZERO] {
            if let Some(found) = self.read(age_max).await?.iter().find(|subscriber| subscriber.id == id) {
                return Ok(found.clone());
            }
        }
        Err(ServiceError::not_found("the sink has been removed"))
    }

    /// Stores an edge's reports, and gives it the routes if they have changed.
    pub async fn update_edge(&self, request: SinksRequest) -> Result<SinksResponse, ServiceError> {
        let SinksRequest { edge_id, version: edges_version, mut reports } = request;
        if !(1..=EDGE_ID_BYTES_MAX).contains(&edge_id.len()) {
            return Err(ServiceError::field("edge_id", format!("give 1 to {EDGE_ID_BYTES_MAX} bytes")));
        }

        let mut current = routes(&self.read(AGE_MAX).await?);
        // The edge may have a newer list from another writer, and it deletes the spool of any sink that is left out.
        if edges_version != Some(routes_version(&current)) {
            current = routes(&self.read(Duration::ZERO).await?);
        }

        reports.retain(|report| current.iter().any(|route| route.id == report.sink));
        reports.sort_by_key(|report| report.sink);
        reports.dedup_by_key(|report| report.sink);
        if !reports.is_empty() {
            self.store.report_spools(&edge_id, &reports).await?;
        }

        let version = routes_version(&current);
        Ok(SinksResponse { version, routes: (edges_version != Some(version)).then_some(current) })
    }
}

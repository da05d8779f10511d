//! Watching events without a sink. A tail's events wait in the outbox, so any writer can answer its reads.

use std::sync::Arc;

use strum::VariantArray;

use crate::wire::api::{NewTail, Tail, TailEvent, TailPage};
use crate::wire::event::EventType;
use crate::writer::error::ServiceError;
use crate::writer::model::{SinkId, Subscriber};
use crate::writer::service::auth::keys::owner_name;
use crate::writer::service::settings::SettingsCache;
use crate::writer::service::sinks::{tag_filter, wait_for_edges};
use crate::writer::store::Store;

/// Each tail that takes clicks has a spool on every edge.
const TAILS_MAX: i64 = 8;
const PAGE_EVENTS_TARGET: usize = 2000;

pub struct TailService {
    store: Store,
    settings: Arc<SettingsCache>,
}

fn no_such_tail() -> ServiceError {
    ServiceError::not_found("there is no such tail; a tail ends 15 seconds after its last read")
}

fn parse_id(id: &str) -> Result<SinkId, ServiceError> {
    i64::from_str_radix(id, 16).map(SinkId).map_err(|_| no_such_tail())
}

impl TailService {
    pub fn new(store: Store, settings: Arc<SettingsCache>) -> Self {
        Self { store, settings }
    }

    pub async fn start(&self, new: NewTail) -> Result<Tail, ServiceError> {
        let mut events = EventType::VARIANTS.to_vec();
        events.retain(|event_type| new.events.as_ref().is_none_or(|wanted| wanted.contains(event_type)));
        if events.is_empty() {
            return Err(ServiceError::field("events", "give at least one type, such as link.clicked"));
        }
        let snapshot = self.settings.get_with_domains([new.domain.as_deref()]).await?;
        let tail = Subscriber {
            id: SinkId(rand::random_range(1..=i64::MAX)),
            is_tail: true,
            events,
            owner: new.owner.as_deref().map(owner_name).transpose()?,
            owner_id: None,
            tag: new.tag.as_deref().map(tag_filter).transpose()?,
            domain: new.domain.map(|host| snapshot.domain_of_links(Some(&host))).transpose()?,
            include: Vec::new(),
        };

        let owner_is_unknown = self.store.is_unknown_owner(tail.owner.as_deref()).await?;
        if !self.store.add_tail(&tail, TAILS_MAX).await? {
            return Err(ServiceError::conflict(format!("at most {TAILS_MAX} tails can run at once; stop one first")));
        }
        wait_for_edges(&self.store, tail.id, &tail.events).await;
        Ok(Tail { id: format!("{:016x}", tail.id.0), owner_is_unknown })
    }

    /// Discards the events before `cursor`, and returns the next.
    pub async fn read(&self, id: &str, cursor: i64) -> Result<TailPage, ServiceError> {
        let id = parse_id(id)?;
        if !self.store.extend_tail(id).await? {
            return Err(no_such_tail());
        }
        self.store.finish_outbox_page(id, cursor, 0, None).await?;

        let page = self.store.outbox_page(id, PAGE_EVENTS_TARGET, i64::MAX).await?;
        let snapshot = self.settings.get_with_newest(page.events.iter().map(|event| event.domain).max()).await?;
        let events = page.events.iter().map(|event| TailEvent::from(event.to_event(snapshot.host(event.domain))));
        let events = events.collect();
        let dropped = self.store.sink_statuses().await?.get(&id).map_or(0, |status| status.dropped);
        Ok(TailPage { events, cursor: page.end.unwrap_or(cursor), dropped })
    }

    pub async fn stop(&self, id: &str) -> Result<(), ServiceError> {
        Ok(self.store.delete_tail(parse_id(id)?).await?)
    }
}

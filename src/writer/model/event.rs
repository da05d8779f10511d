//! Who wants which events, and the events that wait in the database.

use serde::{Deserialize, Serialize};

use super::key::OwnerId;
use super::link::{LinkContent, LinkId};
use super::sink::SinkId;
use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::event::{Click, Event, EventId, EventType, PersonalField};
use crate::wire::event_spool::Visitor;

/// A sink, or a running `carom events tail`.
#[derive(Clone)]
pub struct Subscriber {
    pub id: SinkId,
    pub is_tail: bool,
    pub events: Vec<EventType>,
    pub owner: Option<String>,
    /// The id of `owner`, once that owner exists.
    pub owner_id: Option<OwnerId>,
    pub tag: Option<String>,
    pub domain: Option<DomainId>,
    pub include: Vec<PersonalField>,
}

impl Subscriber {
    pub fn wants(&self, event_type: EventType, domain: DomainId, owner: Option<&str>, tags: &[String]) -> bool {
        self.events.contains(&event_type)
            && self.domain.is_none_or(|wanted| wanted == domain)
            && self.owner.as_deref().is_none_or(|wanted| Some(wanted) == owner)
            && self.tag.as_ref().is_none_or(|wanted| tags.contains(wanted))
    }
}

/// An event as the outbox stores it. It has no address, user agent or whole referrer.
#[derive(Clone, Serialize, Deserialize)]
pub struct QueuedEvent {
    pub id: u128,
    pub event_type: EventType,
    pub time: Time,
    pub domain: DomainId,
    pub code: String,
    pub owner: Option<String>,
    pub tags: Vec<String>,
    pub url: Option<String>,
    pub visitor: Option<QueuedVisitor>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct QueuedVisitor {
    /// As a `Detail` has them.
    pub traits: String,
    pub is_bot: bool,
}

/// An event that lacks only its owner's name.
pub struct NewEvent {
    pub owner: OwnerId,
    pub event: QueuedEvent,
}

impl NewEvent {
    /// An event that happens now, with a random id.
    pub fn new(event_type: EventType, (domain, code): &LinkId, link: &LinkContent) -> Self {
        let event = QueuedEvent {
            id: rand::random(),
            event_type,
            time: Time::now(),
            domain: *domain,
            code: code.as_str().into(),
            owner: None,
            tags: link.tags.clone(),
            url: link.long_url.clone(),
            visitor: None,
        };
        Self { owner: link.owner, event }
    }

    /// `before` is `None` for a new link. Returns `None` if no live link has changed, or only its counts of clicks have.
    pub fn of_change(id: &LinkId, before: Option<&LinkContent>, after: &LinkContent) -> Option<Self> {
        let (event_type, link) = match before.filter(|before| !before.is_erased()) {
            // Erasing a link clears the fields that say which link it was.
            Some(before) if after.deleted && !before.deleted => (EventType::Deleted, before),
            _ if after.deleted => return None,
            None => (EventType::Created, after),
            Some(before) => {
                let LinkContent { clicks_used, imported_clicks, .. } = *before;
                if *before == (LinkContent { clicks_used, imported_clicks, ..after.clone() }) {
                    return None;
                }
                (EventType::Updated, after)
            }
        };
        Some(Self::new(event_type, id, link))
    }
}

impl QueuedEvent {
    /// `host` is that of `self.domain`.
    pub fn to_event<'a>(&'a self, host: Option<&'a str>) -> Event<'a> {
        Event {
            id: EventId(self.id),
            event_type: self.event_type.into(),
            time: self.time,
            short_code: &self.code,
            domain: host,
            owner: self.owner.as_deref(),
            tags: &self.tags,
            url: self.url.as_deref(),
            click: self.visitor.as_ref().map(|visitor| click_by(Visitor::with_traits(&visitor.traits, visitor.is_bot))),
        }
    }
}

/// A click's fields, with `None` where the statistics have a placeholder.
pub fn click_by<'a>(visitor: Visitor<'a>) -> Click<'a> {
    let known = |name: &'a str| Some(name).filter(|&name| name != "unknown");
    Click {
        referrer: known(visitor.referrer).filter(|&host| host != "direct"),
        country: known(visitor.country),
        device: known(visitor.device),
        browser: known(visitor.browser),
        os: known(visitor.os),
        bot: visitor.is_bot,
        ip: None,
        user_agent: visitor.user_agent,
        referrer_url: visitor.referrer_url,
    }
}

//! Passing an edge's spooled clicks on to a sink. The writer keeps nothing: its receipt says how far the sink got.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use tokio::time::{Instant, timeout, timeout_at};

use super::sealer::UrlSealer;
use super::subscribers::Subscribers;
use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::event::{self, Event, EventId, EventType};
use crate::wire::event_spool::{Click, ClickBatch, ClickRow, Receipt, Shipment, Visitor};
use crate::writer::error::ServiceError;
use crate::writer::model::{QueuedEvent, QueuedVisitor, SinkId, Subscriber, click_by};
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::service::sinks::{ActiveSink, SinkRegistry};
use crate::writer::store::{ClickedLinks, Store};

/// The links of this many clicks are read in one query.
const WINDOW_CLICKS: usize = 10_000;
/// No delivery begins after this long, so that the edge soon hears of a slow sink's progress.
const WORK_TIME: Duration = Duration::from_secs(1);
/// An edge gives up on a request after 20 seconds.
const ANSWER_TIME: Duration = Duration::from_secs(18);
/// Further clicks are dropped while a tail has this many unread events.
const TAIL_EVENTS_MAX: i64 = 20_000;

pub struct ClickRelay {
    store: Store,
    settings: Arc<SettingsCache>,
    registry: Arc<SinkRegistry>,
    subscribers: Arc<Subscribers>,
    sealer: Arc<UrlSealer>,
}

struct SpooledClick<'a> {
    stream: u64,
    click: Click<'a>,
    /// An index into `DecodedShipment::visitors`.
    visitor: usize,
}

/// The clicks that an edge wants delivered, in the order of their positions.
#[derive(Default)]
struct DecodedShipment<'a> {
    visitors: Vec<Visitor<'a>>,
    clicks: Vec<SpooledClick<'a>>,
}

/// Consecutive clicks, with all that their events refer to.
struct Window<'a> {
    visitors: &'a [Visitor<'a>],
    clicks: &'a [SpooledClick<'a>],
    additions: Vec<ClickAdditions>,
    links: ClickedLinks,
    snapshot: Arc<SettingsSnapshot>,
}

struct ClickAdditions {
    /// An index into `Window::links`.
    link: usize,
    ip: Option<String>,
    unsealed_url: Option<String>,
}

impl<'a> DecodedShipment<'a> {
    /// `None` if a batch is malformed, or the batches leave out a position from `from` on.
    fn parse(mut bytes: &'a [u8], from: u64) -> Option<Self> {
        let mut decoded = Self::default();
        while !bytes.is_empty() {
            let batch = ClickBatch::take(&mut bytes)?;
            let (first_visitor, mut position) = (decoded.visitors.len(), batch.first);
            for row in batch.rows() {
                match row {
                    ClickRow::Visitor(visitor) => decoded.visitors.push(visitor),
                    ClickRow::Click(click) => {
                        let visitor = first_visitor + click.visitor as usize;
                        let wanted = from.checked_add(decoded.clicks.len() as u64)?;
                        if position > wanted || visitor >= decoded.visitors.len() {
                            return None;
                        }
                        if position == wanted {
                            decoded.clicks.push(SpooledClick { stream: batch.stream, click, visitor });
                        }
                        position = position.checked_add(1)?;
                    }
                }
            }
            if position != batch.end {
                return None;
            }
        }
        Some(decoded)
    }
}

impl Window<'_> {
    /// The indexes of the clicks that pass the subscriber's filters.
    fn wanted_by(&self, subscriber: &Subscriber) -> Vec<usize> {
        let is_wanted = |&index: &usize| {
            let (domain, link) = (self.clicks[index].click.domain, self.additions[index].link);
            subscriber.wants(EventType::Clicked, domain, self.links.owner(link), self.links.tags(link))
        };
        (0..self.clicks.len()).filter(is_wanted).collect()
    }

    fn event(&self, index: usize) -> Event<'_> {
        let (SpooledClick { stream, click, visitor }, added) = (&self.clicks[index], &self.additions[index]);
        let plain_url = Some(click.url).filter(|url| !url.is_empty() && !UrlSealer::is_sealed(url));
        Event {
            id: EventId((u128::from(*stream) << 64) | u128::from(click.number)),
            event_type: EventType::Clicked.into(),
            time: Time::from_unix_ms(click.at_ms).unwrap_or_else(|_| Time::now()),
            short_code: click.code,
            domain: self.snapshot.host(click.domain),
            owner: self.links.owner(added.link),
            tags: self.links.tags(added.link),
            url: plain_url.or(added.unsealed_url.as_deref()),
            click: Some(event::Click { ip: added.ip.as_deref(), ..click_by(self.visitors[*visitor]) }),
        }
    }

    fn queued_event(&self, index: usize) -> QueuedEvent {
        let (event, spooled) = (self.event(index), &self.clicks[index]);
        let Visitor { is_bot, country, device, browser, os, referrer, .. } = self.visitors[spooled.visitor];
        QueuedEvent {
            id: event.id.0,
            event_type: EventType::Clicked,
            time: event.time,
            domain: spooled.click.domain,
            code: event.short_code.into(),
            owner: event.owner.map(Into::into),
            tags: event.tags.into(),
            url: event.url.map(Into::into),
            visitor: Some(QueuedVisitor { traits: [country, device, browser, os, referrer].join("\t"), is_bot }),
        }
    }

    /// Delivers the wanted clicks, and adds the outcome to the receipt. Returns how many of the window's clicks are done.
    async fn deliver(&self, sink: &ActiveSink, wanted: &[usize], started: Instant, receipt: &mut Receipt) -> usize {
        for (number, part) in wanted.chunks(sink.client.events_per_batch()).enumerate() {
            if number > 0 && started.elapsed() > WORK_TIME {
                return part[0];
            }
            let events = Vec::from_iter(part.iter().map(|&index| self.event(index)));
            match timeout_at(started + ANSWER_TIME, sink.client.deliver(&events)).await {
                Ok(Ok(delivered)) => {
                    receipt.delivered += events.len() as u64 - delivered.refused;
                    receipt.refused += delivered.refused;
                    receipt.refusal = delivered.refusal.or(receipt.refusal.take());
                }
                Ok(Err(error)) => {
                    receipt.retry_after_ms = error.retry_after.map(|pause| pause.as_millis() as u64);
                    receipt.error = Some(error.message);
                    return part[0];
                }
                Err(_) => {
                    receipt.error = Some(format!("the sink took over {} seconds for a batch", ANSWER_TIME.as_secs()));
                    return part[0];
                }
            }
        }
        self.clicks.len()
    }
}

impl ClickRelay {
    pub fn new(
        store: Store,
        settings: Arc<SettingsCache>,
        registry: Arc<SinkRegistry>,
        subscribers: Arc<Subscribers>,
        sealer: Arc<UrlSealer>,
    ) -> Self {
        Self { store, settings, registry, subscribers, sealer }
    }

    pub async fn relay(&self, shipment: Shipment, batches: &[u8]) -> Result<Receipt, ServiceError> {
        let (started, mut receipt) = (Instant::now(), Receipt::default());
        let subscriber = self.subscribers.find(SinkId(shipment.sink)).await?;
        let delivers = !subscriber.is_tail && !shipment.filter_only;
        let sink = if delivers { Some(self.registry.find(subscriber.id).await?) } else { None };
        let _turn = match &sink {
            Some(sink) => match timeout(WORK_TIME, sink.shipments.acquire()).await {
                Ok(turn) => turn.ok(),
                // Other edges are keeping the sink busy. This one will ask again.
                Err(_) => return Ok(receipt),
            },
            None => None,
        };

        let decoded = DecodedShipment::parse(batches, shipment.from)
            .ok_or_else(|| ServiceError::invalid("the events are damaged, or from a newer Carom"))?;
        for clicks in decoded.clicks.chunks(WINDOW_CLICKS) {
            let window = match self.read_window(&decoded.visitors, clicks).await {
                // What the sink has taken so far must still be acknowledged.
                Err(_) if receipt.done > 0 => break,
                window => window?,
            };
            let wanted = window.wanted_by(&subscriber);
            let done = match &sink {
                Some(sink) => window.deliver(sink, &wanted, started, &mut receipt).await,
                None if shipment.filter_only => {
                    let first = receipt.done as u32;
                    receipt.matches.extend(wanted.iter().map(|&index| first + index as u32));
                    clicks.len()
                }
                None => self.queue_for_tail(&window, subscriber.id, &wanted, &mut receipt).await?,
            };

            receipt.done += done as u64;
            if done < clicks.len() || started.elapsed() > WORK_TIME {
                break;
            }
        }
        Ok(receipt)
    }

    async fn read_window<'a>(
        &self,
        visitors: &'a [Visitor<'a>],
        clicks: &'a [SpooledClick<'a>],
    ) -> Result<Window<'a>, ServiceError> {
        let mut indexes: HashMap<(DomainId, &str), usize> = HashMap::new();
        let mut additions = Vec::with_capacity(clicks.len());
        for SpooledClick { click, .. } in clicks {
            let next = indexes.len();
            additions.push(ClickAdditions {
                link: *indexes.entry((click.domain, click.code)).or_insert(next),
                ip: click.ip.map(|ip| ip.to_string()),
                unsealed_url: self.sealer.open(click.url),
            });
        }

        let snapshot = self.settings.get_with_newest(clicks.iter().map(|spooled| spooled.click.domain).max()).await?;
        let links = self.store.clicked_links(&indexes).await?;
        Ok(Window { visitors, clicks, additions, links, snapshot })
    }

    async fn queue_for_tail(
        &self,
        window: &Window<'_>,
        tail: SinkId,
        wanted: &[usize],
        receipt: &mut Receipt,
    ) -> Result<usize, ServiceError> {
        let events = Vec::from_iter(wanted.iter().map(|&index| window.queued_event(index)));
        if !self.store.enqueue_for_tail(tail, &events, TAIL_EVENTS_MAX).await? {
            receipt.dropped += events.len() as u64;
        }
        Ok(window.clicks.len())
    }
}

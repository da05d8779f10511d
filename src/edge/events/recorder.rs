//! Writing the cores' clicks to the spools of the sinks that want them. An address, a user agent or a whole referrer is
//! written only for a sink that includes it.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashMap;

use super::sinks::{ActiveSink, Sinks};
use crate::clicks::{Classifier, ClickEvent, decode_events};
use crate::edge::shared::Shared;
use crate::link::LinkKey;
use crate::table::{Lookup, Reader};
use crate::telemetry::ErrorThrottle;
use crate::wire::Provenance;
use crate::wire::event_spool::{Click, ClickBatchWriter, SinkRoute, Visitor};

/// The clicks that one sink's spool does not have yet.
struct PendingBatch {
    sink: ActiveSink,
    batch: ClickBatchWriter,
    bytes_target: usize,
    first_click_ms: i64,
    /// The batch's visitors, by the hash of their user agent and referrer, and their country.
    visitors: HashMap<(u64, Option<[u8; 2]>), u32>,
    errors: ErrorThrottle,
}

pub struct EventRecorder {
    shared: Arc<Shared>,
    sinks: Arc<Sinks>,
    /// The list that `pending` was made for.
    active: Arc<Vec<ActiveSink>>,
    pending: Vec<PendingBatch>,
    /// An event's id is the stream and its number, so a click has the same id in every sink.
    stream: u64,
    next_number: u64,
    dropped_by_cores: u64,
}

impl PendingBatch {
    fn new(sink: &ActiveSink, stream: u64) -> Self {
        Self {
            sink: sink.clone(),
            batch: ClickBatchWriter::new(stream),
            bytes_target: sink.queue.spool.batch_bytes_target(),
            first_click_ms: i64::MIN,
            visitors: HashMap::new(),
            errors: ErrorThrottle::new("spool events"),
        }
    }

    fn flush(&mut self) {
        if self.batch.clicks() > 0 {
            self.errors.report(self.sink.queue.append(&mut self.batch).map_err(Into::into));
            self.batch.clear();
            self.visitors.clear();
        }
    }
}

impl EventRecorder {
    pub fn new(shared: Arc<Shared>, sinks: Arc<Sinks>) -> Self {
        let (stream, active) = (rand::random(), Arc::default());
        Self { shared, sinks, active, pending: Vec::new(), stream, next_number: 0, dropped_by_cores: 0 }
    }

    /// Spools the clicks so far.
    pub fn flush(&mut self) {
        self.pending.iter_mut().for_each(PendingBatch::flush);
    }

    /// `total` is how many clicks the cores have had no room for. Nothing is known of those, so each sink counts them.
    pub fn note_dropped_by_cores(&mut self, total: u64) {
        let new = total - std::mem::replace(&mut self.dropped_by_cores, total);
        if new > 0 {
            self.sinks.active().iter().for_each(|sink| sink.queue.spool.count_dropped(new));
        }
    }

    fn follow_sinks(&mut self) {
        let active = self.sinks.active();
        if !Arc::ptr_eq(&active, &self.active) {
            self.flush();
            self.pending = active.iter().map(|sink| PendingBatch::new(sink, self.stream)).collect();
            self.active = active;
        }
        for pending in &mut self.pending {
            pending.first_click_ms = pending.sink.first_click_ms();
        }
    }

    /// Adds a core's buffer of clicks. `behind_ms` is how far this machine's clock is behind the writers'.
    pub fn record(&mut self, buffer: &[u8], behind_ms: i64, classifier: &mut Classifier) {
        self.follow_sinks();
        if self.pending.is_empty() {
            return;
        }
        let needs_owners = self.active.iter().any(|sink| sink.route.owner_id.is_some());
        let (mut reader, countries) = (needs_owners.then(|| self.shared.table.reader()), &self.shared.countries);

        for (event, agent_and_referrer) in decode_events(buffer) {
            let Some(url) = event.location else { continue };
            let (code, url) = (as_text(event.link.code), as_text(url));
            let owner_id = reader.as_mut().and_then(|reader| owner_of(reader, event.link));
            let country = event.peer.and_then(|peer| countries.find(event.country, event.forwarded_for, peer));
            // A machine that is restored from a snapshot repeats its stream and its count, but not the time.
            self.next_number = (self.next_number + 1).max((event.at_ms as u64) << 20);

            for pending in &mut self.pending {
                let PendingBatch { sink: ActiveSink { route, .. }, batch, visitors, .. } = pending;
                let is_wanted = event.at_ms >= pending.first_click_ms
                    && route.domain.is_none_or(|domain| domain == event.link.domain)
                    && route.owner_id.zip(owner_id).is_none_or(|(wanted, actual)| wanted == actual);
                if !is_wanted {
                    continue;
                }

                let visitor = *visitors
                    .entry((agent_and_referrer, country))
                    .or_insert_with(|| push_visitor(batch, route, &event, country, classifier));
                let peer = event.peer.filter(|_| route.includes_ip);
                batch.push_click(Click {
                    number: self.next_number,
                    at_ms: event.at_ms + behind_ms,
                    domain: event.link.domain,
                    code: &code,
                    url: &url,
                    visitor,
                    ip: peer.map(|peer| countries.client(event.forwarded_for, peer)),
                });
                if batch.bytes() >= pending.bytes_target {
                    pending.flush();
                }
            }
        }
    }
}

/// Checking first is several times faster than a lossy conversion.
#[inline]
fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// `None` if the edge cannot tell without reading the disk or asking a writer.
fn owner_of(reader: &mut Reader, link: LinkKey) -> Option<u64> {
    let hash = reader.hash(link);
    if !reader.is_in_memory(hash) {
        return Some(Provenance::of(&reader.cached(hash, link)?)?.owner_id);
    }
    reader.lookup(hash, link, |found| match found {
        Lookup::Found(record) => Some(Provenance::of(&record)?.owner_id),
        Lookup::Missing | Lookup::Damaged => None,
    })
}

fn push_visitor(
    batch: &mut ClickBatchWriter,
    route: &SinkRoute,
    event: &ClickEvent,
    country: Option<[u8; 2]>,
    classifier: &mut Classifier,
) -> u32 {
    let (agent, referrer_url, mut traits) = (as_text(event.agent), as_text(event.referrer), String::new());
    let is_bot = classifier.write_all_traits(event.agent, event.referrer, &country.unwrap_or_default(), &mut traits);
    batch.push_visitor(Visitor {
        user_agent: (route.includes_user_agent && !agent.is_empty()).then_some(&agent),
        referrer_url: (route.includes_referrer_url && !referrer_url.is_empty()).then_some(&referrer_url),
        ..Visitor::with_traits(&traits, is_bot)
    })
}

//! Recording the details of one core's clicks. A core only copies the headers; `ClickEnricher` classifies them later.

use std::io::Write;
use std::net::IpAddr;

use xxhash_rust::xxh3::xxh3_64;

use crate::clicks::{ClickEvent, EventEncoder};
use crate::edge::shared::Shared;
use crate::edge::shared::buffer_channel::Producer;
use crate::edge::shared::country::CountryFinder;
use crate::http::VisitorHeaders;
use crate::link::{Cdn, LinkKey};
use crate::wire::clicks::Detail;

const NAME_BYTES: usize = Detail::DESTINATION_BYTES_MAX;
/// The end of a destination that has been cut: three dots, a space and eight digits.
const HASH_BYTES: usize = 12;

pub struct ClickRecorder {
    is_on: bool,
    cdn: Option<Cdn>,
    events: EventEncoder,
    producer: Producer,
    /// The client or proxy that sent the current request.
    pub peer: Option<IpAddr>,
}

impl ClickRecorder {
    pub fn new(shared: &Shared, core: usize) -> Self {
        Self {
            is_on: !shared.settings.totals_only,
            cdn: shared.settings.cdn,
            events: EventEncoder::default(),
            producer: Producer::new(shared.details.clone(), core),
            peer: None,
        }
    }

    #[inline]
    pub fn record(&mut self, link: LinkKey, visitor: &VisitorHeaders, now_ms: i64) {
        self.push(link, visitor, &[], now_ms);
    }

    /// Records a click on a link with rules or a split, and which destination it got. A long destination is cut, and
    /// ends in a hash that tells it from others that start alike.
    pub fn record_routed(&mut self, link: LinkKey, visitor: &VisitorHeaders, destination: &[u8], now_ms: i64) {
        let Some(&(mut name)) = destination.split_last().and_then(|(_, start)| start.first_chunk::<NAME_BYTES>())
        else {
            return self.push(link, visitor, destination, now_ms);
        };
        let mut end = &mut name[NAME_BYTES - HASH_BYTES..];
        write!(end, "... {:08x}", xxh3_64(destination) as u32).expect("it fits");
        self.push(link, visitor, &name, now_ms);
    }

    #[inline]
    fn push(&mut self, link: LinkKey, visitor: &VisitorHeaders, destination: &[u8], now_ms: i64) {
        if !self.is_on {
            return;
        }
        if self.events.is_full() && !self.send() {
            self.producer.dropped += 1;
            return;
        }
        let country = CountryFinder::claimed(self.cdn, visitor);
        let VisitorHeaders { referrer, forwarded_for, .. } = *visitor;
        // Record a prefetch without its user agent, so that it is counted as a bot.
        let agent = if visitor.is_prefetch { &[] } else { visitor.agent };
        self.events.push(&ClickEvent {
            link,
            at_ms: now_ms,
            agent,
            referrer,
            country,
            forwarded_for,
            peer: self.peer,
            destination,
        });
    }

    /// Sends the events to the collector. Returns false if the channel is full.
    pub fn flush(&mut self) -> bool {
        self.producer.report_dropped();
        self.events.is_empty() || self.send()
    }

    fn send(&mut self) -> bool {
        self.producer.send(|empty| self.events.swap(empty))
    }
}

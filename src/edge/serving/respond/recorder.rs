//! Recording the details of one core's clicks. A core only copies the headers; `ClickEnricher` classifies them later.

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use xxhash_rust::xxh3::xxh3_64;

use super::redirect::location_of;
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

/// Where a visitor was sent. It is looked at only while a sink takes clicks.
#[derive(Clone, Copy)]
pub enum SentTo<'a> {
    /// The start of the response.
    Redirect(&'a [u8]),
    /// A location that must not be readable on the edge's disk, as a writer has encrypted it.
    Sealed(&'a [u8]),
}

pub struct ClickRecorder {
    keeps_details: bool,
    has_sinks: Arc<CachePadded<AtomicBool>>,
    cdn: Option<Cdn>,
    events: EventEncoder,
    producer: Producer,
    /// The client or proxy that sent the current request.
    pub peer: Option<IpAddr>,
}

impl ClickRecorder {
    pub fn new(shared: &Shared, core: usize) -> Self {
        Self {
            keeps_details: !shared.settings.totals_only,
            has_sinks: shared.has_sinks.clone(),
            cdn: shared.settings.cdn,
            events: EventEncoder::default(),
            producer: Producer::new(shared.details.clone(), core),
            peer: None,
        }
    }

    /// `redirect` is the start of the response.
    #[inline]
    pub fn record(&mut self, link: LinkKey, visitor: &VisitorHeaders, redirect: &[u8], now_ms: i64) {
        self.push(link, visitor, &[], SentTo::Redirect(redirect), now_ms);
    }

    /// Records a click on a link with rules or a split, and which destination it got. A long destination is cut, and
    /// ends in a hash that tells it from others that start alike.
    pub fn record_routed(
        &mut self,
        link: LinkKey,
        visitor: &VisitorHeaders,
        destination: &[u8],
        sent_to: SentTo,
        now_ms: i64,
    ) {
        let Some(&(mut name)) = destination.split_last().and_then(|(_, start)| start.first_chunk::<NAME_BYTES>())
        else {
            return self.push(link, visitor, destination, sent_to, now_ms);
        };
        let mut end = &mut name[NAME_BYTES - HASH_BYTES..];
        write!(end, "... {:08x}", xxh3_64(destination) as u32).expect("it fits");
        self.push(link, visitor, &name, sent_to, now_ms);
    }

    #[inline]
    fn push(&mut self, link: LinkKey, visitor: &VisitorHeaders, destination: &[u8], sent_to: SentTo, now_ms: i64) {
        let location = self.has_sinks.load(Ordering::Acquire).then(|| match sent_to {
            SentTo::Redirect(redirect) => location_of(redirect),
            SentTo::Sealed(sealed) => sealed,
        });
        if !self.keeps_details && location.is_none() {
            return;
        }
        if self.events.is_full(location) && !self.send() {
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
            location,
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

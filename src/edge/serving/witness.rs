//! A core's end of analytics. It only copies: the collector does the classifying.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::clicks::{SIGHTING_BYTES_MAX, SIGHTINGS_BYTES, Sighting, hour_of};
use crate::edge::shared::{SIGHTING_BUFFERS_PER_CORE, Shared};
use crate::http::Visitor;
use crate::link::{Cdn, LinkKey};

pub struct Witness {
    shared: Arc<Shared>,
    core: usize,
    is_on: bool,
    cdn: Option<Cdn>,
    sightings: Vec<u8>,
    /// Used last in, first out, so that few of them pass through the processor's cache.
    spares: Vec<Vec<u8>>,
    dropped: u64,
    /// The other end of the request that is being answered.
    pub peer: Option<IpAddr>,
}

impl Witness {
    pub fn new(shared: Arc<Shared>, core: usize) -> Self {
        Self {
            is_on: !shared.front.totals_only,
            cdn: shared.front.cdn,
            shared,
            core,
            sightings: Vec::with_capacity(SIGHTINGS_BYTES),
            spares: Vec::with_capacity(SIGHTING_BUFFERS_PER_CORE),
            dropped: 0,
            peer: None,
        }
    }

    #[inline]
    pub fn note(&mut self, link: LinkKey, visitor: &Visitor, now_ms: i64) {
        if !self.is_on {
            return;
        }
        if self.sightings.len() + SIGHTING_BYTES_MAX > SIGHTINGS_BYTES && !self.hand_on() {
            self.dropped += 1;
            return;
        }
        // A CDN overwrites only its own field, and passes on whatever a visitor has put in the others.
        let country = match self.cdn {
            None => &[],
            Some(Cdn::Cloudflare) => visitor.cloudflare_country,
            Some(Cdn::Cloudfront) => visitor.cloudfront_country,
            Some(Cdn::Fastly | Cdn::Generic) => visitor.country,
        };
        let Visitor { agent, referrer, forwarded_for, .. } = *visitor;
        Sighting { link, hour: hour_of(now_ms), agent, referrer, country, forwarded_for, peer: self.peer }
            .encode(&mut self.sightings);
    }

    /// Sends the sightings to the collector, and says whether none is left.
    #[cold]
    pub fn hand_on(&mut self) -> bool {
        if self.sightings.is_empty() {
            return true;
        }
        let mailbox = &self.shared.cores[self.core];
        self.spares.extend(std::iter::from_fn(|| mailbox.empty_sightings.pop()));
        let Some(empty) = self.spares.pop() else { return false };
        let full = std::mem::replace(&mut self.sightings, empty);
        mailbox.full_sightings.push(full).expect("the ring has a place for every buffer");
        if self.dropped > 0 {
            self.shared.details_dropped.fetch_add(std::mem::take(&mut self.dropped), Ordering::Relaxed);
        }
        if let Some(collector) = self.shared.details_thread.get() {
            collector.unpark();
        }
        true
    }
}

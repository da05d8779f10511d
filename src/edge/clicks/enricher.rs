//! Classifying the cores' click events into batches of details, which have no IP address and no user agent.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;

use crate::clicks::{Classifier, ClickEvent, DetailWriter, decode_events};
use crate::edge::shared::country::CountryFinder;
use crate::wire::clicks::hour_of;

/// Batches are spooled when there are this many bytes of them, if not before.
const BATCHES_BYTES_TARGET: usize = 1 << 20;

pub struct ClickEnricher {
    countries: Arc<CountryFinder>,
    identities: DefaultHashBuilder,
    writer: DetailWriter<Vec<u8>>,
    /// How many clicks `writer` holds.
    clicks: u64,
}

impl ClickEnricher {
    pub fn new(countries: Arc<CountryFinder>) -> Self {
        Self { countries, identities: DefaultHashBuilder::default(), writer: DetailWriter::new(Vec::new()), clicks: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.clicks == 0
    }

    pub fn is_full(&mut self) -> bool {
        self.writer.out().len() >= BATCHES_BYTES_TARGET
    }

    /// Takes the batches so far, and the number of clicks in them.
    pub fn take(&mut self) -> (Vec<u8>, u64) {
        self.writer.end_batch().expect("a Vec takes any write");
        (std::mem::take(self.writer.out()), std::mem::take(&mut self.clicks))
    }

    /// Adds a buffer of encoded events. `behind_ms` is how far this machine's clock, which dated them, is behind the
    /// writers'.
    pub fn enrich(&mut self, events: &[u8], behind_ms: i64, classifier: &mut Classifier) {
        for (event, agent_and_referrer) in decode_events(events) {
            let ClickEvent { link, at_ms, agent, referrer, country, forwarded_for, peer, destination, .. } = event;
            let country = peer.and_then(|peer| self.countries.find(country, forwarded_for, peer));
            let hour = hour_of(at_ms + behind_ms);
            let mut identity = self.identities.hash_one((hour, agent_and_referrer, country));
            if !destination.is_empty() {
                identity = self.identities.hash_one((identity, destination));
            }
            let write_traits = |traits: &mut String| {
                classifier.write_traits(agent, referrer, &country.unwrap_or_default(), traits);
                if !traits.is_empty() && !destination.is_empty() {
                    traits.extend(["\t", &String::from_utf8_lossy(destination)]);
                }
                hour
            };
            self.writer.push(link, 1, identity, write_traits).expect("a Vec takes any write");
            self.clicks += 1;
        }
    }
}

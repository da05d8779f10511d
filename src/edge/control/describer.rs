//! Turning the cores' sightings into rows of details, which is where addresses and user agents end.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Context;
use maxminddb::{PathElement, Reader};

use crate::clicks::{Classifier, Row, Sighting};
use crate::edge::Shared;
use crate::protocol::{client_address, is_trusted};

/// Rows are spooled when there are this many bytes of them, if not before.
const ROWS_BYTES_TARGET: usize = 2 << 20;

pub struct Describer {
    shared: Arc<Shared>,
    classifier: Classifier,
    countries: Option<Reader<Vec<u8>>>,
    pub rows: Vec<u8>,
}

impl Describer {
    pub fn new(shared: Arc<Shared>) -> anyhow::Result<Self> {
        let open = |path: &std::path::PathBuf| {
            Reader::open_readfile(path)
                .with_context(|| format!("--geoip: cannot read {} as an MMDB file", path.display()))
        };
        let countries = shared.front.geoip.as_ref().map(open).transpose()?;
        Ok(Self { shared, classifier: Classifier::default(), countries, rows: Vec::new() })
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= ROWS_BYTES_TARGET
    }

    /// Takes what a core has sent. With no room for it, it is only counted.
    pub fn take_from(&mut self, core: usize, has_room: bool) {
        let shared = self.shared.clone();
        let mailbox = &shared.cores[core];
        for _ in 0..mailbox.full_sightings.len() {
            let mut buffer = mailbox.full_sightings.pop().expect("nothing else takes them");
            let mut rest = buffer.as_slice();
            let sightings = std::iter::from_fn(|| Sighting::take(&mut rest));
            if has_room {
                sightings.for_each(|sighting| self.describe(&sighting));
            } else {
                shared.details_dropped.fetch_add(sightings.count() as u64, Ordering::Relaxed);
            }
            buffer.clear();
            mailbox.empty_sightings.push(buffer).expect("the ring has a place for every buffer");
        }
    }

    fn describe(&mut self, sighting: &Sighting) {
        let trusted = &self.shared.front.trusted_proxy;
        let country = sighting.peer.and_then(|peer| {
            if !sighting.country.is_empty() && is_trusted(peer, trusted) {
                return Some(sighting.country);
            }
            let found =
                self.countries.as_ref()?.lookup(client_address(peer, [sighting.forwarded_for].into_iter(), trusted));
            found
                .ok()?
                .decode_path(&[PathElement::Key("country"), PathElement::Key("iso_code")])
                .ok()?
                .map(str::as_bytes)
        });
        Row::encode_detail(sighting.link, sighting.hour, &mut self.rows, |out| {
            self.classifier.write_traits(sighting.agent, sighting.referrer, country.unwrap_or_default(), out);
        });
    }
}

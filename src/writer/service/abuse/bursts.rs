//! Finding the links that are getting many clicks, as the clicks arrive. The stored totals lag too far behind for that.

use std::collections::HashMap;
use std::sync::Mutex;

use hashbrown::HashMap as FastMap;

use crate::link::time::Time;
use crate::link::{CODE_BYTES_MAX, Code, DomainId, LinkKey};
use crate::scoring::BURST_WINDOW_MINUTES;
use crate::wire::clicks::Batch;
use crate::writer::model::LinkId;

const TALLIED_LINKS_MAX: usize = 50_000;
/// A link with fewer clicks than this is not worth a query.
const TAKEN_CLICKS_MIN: u64 = 5;
const TAKEN_LINKS_MAX: usize = 1000;

/// The clicks that this writer has received and not yet looked into, by the link's domain and code.
#[derive(Default)]
pub struct ClickTally(Mutex<FastMap<Box<[u8]>, u64>>);

impl ClickTally {
    pub fn add_batch(&self, batch: &Batch) {
        self.add(batch.rows().filter_map(|row| Some((row.link()?, row.clicks))));
    }

    /// Takes hits from a CDN's log, each with its time. Old hits that arrive together are no burst.
    pub fn add_hits<'a>(&self, hits: impl Iterator<Item = (&'a LinkId, Option<Time>)>) {
        let oldest_ms = Time::now().unix_ms() - BURST_WINDOW_MINUTES * 60_000;
        let recent = hits.filter(|(_, time)| time.is_none_or(|time| time.unix_ms() >= oldest_ms));
        self.add(recent.map(|((domain, code), _)| (LinkKey { domain: *domain, code: code.as_str().as_bytes() }, 1)));
    }

    fn add<'a>(&self, clicks: impl Iterator<Item = (LinkKey<'a>, u64)>) {
        let (mut tally, mut key) = (self.0.lock().expect("no thread panics"), Vec::new());
        if tally.len() >= TALLIED_LINKS_MAX {
            // This drops the long tail of links that had one click, and keeps those that may be bursting.
            tally.retain(|_, clicks| {
                *clicks /= 2;
                *clicks > 0
            });
        }

        for (link, clicks) in clicks.filter(|(link, _)| link.code.len() <= CODE_BYTES_MAX) {
            key.clear();
            key.extend_from_slice(&link.domain.0.to_le_bytes());
            key.extend_from_slice(link.code);
            if let Some(total) = tally.get_mut(key.as_slice()) {
                *total = total.saturating_add(clicks);
            } else if tally.len() < TALLIED_LINKS_MAX * if clicks > 1 { 2 } else { 1 } {
                tally.insert(key.as_slice().into(), clicks);
            }
        }
    }

    /// Removes and returns the links that have the most clicks. The others go on adding up, and so get their turn.
    pub fn take_busiest(&self) -> HashMap<LinkId, u64> {
        let mut tally = self.0.lock().expect("no thread panics");
        let mut busy = Vec::from_iter(tally.extract_if(|_, clicks| *clicks >= TAKEN_CLICKS_MIN));
        if busy.len() > TAKEN_LINKS_MAX {
            busy.select_nth_unstable_by_key(TAKEN_LINKS_MAX, |(_, clicks)| std::cmp::Reverse(*clicks));
            tally.extend(busy.drain(TAKEN_LINKS_MAX..));
        }
        drop(tally);

        let id_of = |key: &[u8]| {
            let (domain, code) = key.split_first_chunk()?;
            Some((DomainId(u32::from_le_bytes(*domain)), Code::parse(str::from_utf8(code).ok()?).ok()?))
        };
        busy.into_iter().filter_map(|(key, clicks)| Some((id_of(&key)?, clicks))).collect()
    }
}

//! The clicks of some hours of one day: a count for each hour, and breakdowns by names such as countries or referrers.
//! A stored breakdown keeps only the top names, so its size is bounded.
//!
//! Counts are signed. When a link changes hands, its clicks are added to the old owner's summary as negative counts.

use std::cmp::Reverse;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::wire::clicks::Detail;

/// How many names each dimension keeps.
const NAMES_MAX: usize = 50;

/// The hour of clicks whose day alone is known, because release 0.1.0 rolled them up.
pub const NO_HOUR: u8 = 24;
/// Only in a summary: all clicks, by code. The dimensions from 0 up are the traits of a `Detail`, and leave out bots.
pub const LINKS_DIMENSION: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HourCount {
    /// The hour of the day in UTC, or `NO_HOUR`.
    pub hour: u8,
    /// Includes `bots`.
    pub clicks: i64,
    pub bots: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameCount<'a> {
    pub dimension: u8,
    pub name: &'a str,
    /// The clicks since the name last entered the breakdown.
    pub clicks: i64,
    /// A Misra-Gries counter, which decides which names are evicted. If `clicks` decided, a name that arrived late and
    /// a few clicks at a time would be evicted each time, however large its true total.
    pub priority: u64,
}

impl<'a> NameCount<'a> {
    pub fn new(dimension: u8, name: &'a str, clicks: i64) -> Self {
        Self { dimension, name, clicks, priority: clicks.unsigned_abs() }
    }
}

/// One byte with the number of hours, each `HourCount`, and then each `NameCount`, in Postcard's encoding.
#[derive(Clone, Copy)]
pub struct EncodedCounts<'a>(pub &'a [u8]);

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).expect("`take_encoded` wrote it");
    value
}

impl<'a> EncodedCounts<'a> {
    pub fn hours(self) -> impl Iterator<Item = HourCount> {
        let mut rest = &self.0[1..];
        (0..self.0[0]).map(move |_| take(&mut rest))
    }

    pub fn names(self) -> impl Iterator<Item = NameCount<'a>> {
        let mut rest = &self.0[1..];
        for _ in 0..self.0[0] {
            take::<HourCount>(&mut rest);
        }
        std::iter::from_fn(move || (!rest.is_empty()).then(|| take(&mut rest)))
    }

    /// The hour of the day, if all of the clicks are known to be in one.
    pub fn only_hour(self) -> Option<u8> {
        (self.0[0] == 1 && self.0[1] != NO_HOUR).then(|| self.0[1])
    }
}

#[derive(Clone, Copy, Default)]
struct Counter {
    clicks: i64,
    priority: u64,
}

/// Counts that are being added up. It can be used again after `take_encoded`, which saves allocations.
#[derive(Default)]
pub struct ClickCounts<'a> {
    hours: Vec<HourCount>,
    names: HashMap<(u8, &'a str), Counter>,
    sorted_names: Vec<NameCount<'a>>,
}

impl<'a> ClickCounts<'a> {
    pub fn add_hour(&mut self, more: HourCount) {
        match self.hours.iter_mut().find(|count| count.hour == more.hour) {
            Some(count) => {
                count.clicks = count.clicks.saturating_add(more.clicks);
                count.bots = count.bots.saturating_add(more.bots);
            }
            None => self.hours.push(more),
        }
    }

    pub fn add_name(&mut self, more: NameCount<'a>) {
        let counter = self.names.entry((more.dimension, more.name)).or_default();
        counter.clicks = counter.clicks.saturating_add(more.clicks);
        counter.priority = counter.priority.saturating_add(more.priority);
    }

    pub fn add_detail(&mut self, detail: Detail<'a>, clicks: i64) {
        let is_bot = detail.traits.is_empty();
        self.add_hour(HourCount { hour: (detail.hour % 24) as u8, clicks, bots: if is_bot { clicks } else { 0 } });
        if !is_bot {
            for (name, dimension) in detail.traits.split('\t').zip(0..) {
                self.add_name(NameCount::new(dimension, name, clicks));
            }
        }
    }

    pub fn add(&mut self, counts: EncodedCounts<'a>) {
        counts.hours().for_each(|count| self.add_hour(count));
        counts.names().for_each(|count| self.add_name(count));
    }

    pub fn subtract(&mut self, counts: EncodedCounts<'a>) {
        for HourCount { hour, clicks, bots } in counts.hours() {
            self.add_hour(HourCount { hour, clicks: clicks.saturating_neg(), bots: bots.saturating_neg() });
        }
        for count in counts.names() {
            self.add_name(NameCount { clicks: count.clicks.saturating_neg(), ..count });
        }
    }

    /// Encodes the counts with the top names of each dimension, and starts again from zero.
    pub fn take_encoded(&mut self) -> Vec<u8> {
        let mut out = Vec::with_capacity(16 + 20 * self.names.len().min(8 * NAMES_MAX));
        out.push(self.hours.len() as u8);
        for count in self.hours.drain(..) {
            postcard::to_io(&count, &mut out).expect("a Vec takes any write");
        }

        let names = &mut self.sorted_names;
        for ((dimension, name), Counter { clicks, priority }) in self.names.drain() {
            if clicks != 0 {
                names.push(NameCount { dimension, name, clicks, priority });
            }
        }
        names.sort_unstable_by_key(|count| (count.dimension, Reverse((count.priority, count.clicks))));
        for dimension in names.chunk_by(|a, b| a.dimension == b.dimension) {
            let decrement = dimension.get(NAMES_MAX).map_or(0, |evicted| evicted.priority);
            for count in dimension.iter().take(NAMES_MAX) {
                let kept = NameCount { priority: count.priority - decrement, ..*count };
                postcard::to_io(&kept, &mut out).expect("a Vec takes any write");
            }
        }
        names.clear();
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_arrives_late_and_slowly_can_still_rank_first() {
        let early = Vec::from_iter((0..NAMES_MAX).map(|number| format!("early {number}")));
        let mut counts = ClickCounts::default();
        early.iter().for_each(|name| counts.add_name(NameCount::new(0, name, 10)));
        let mut stored = counts.take_encoded();

        for round in 0..1000 {
            let (stray, earlier) = (format!("stray {round}"), stored);
            let mut counts = ClickCounts::default();
            counts.add(EncodedCounts(&earlier));
            counts.add_name(NameCount::new(0, "campaign", 5));
            counts.add_name(NameCount::new(0, &stray, 1));
            stored = counts.take_encoded();
        }
        let names = Vec::from_iter(EncodedCounts(&stored).names());
        // Its count lacks only the first rounds, in which it was evicted.
        assert_eq!((names.len(), names[0].name, names[0].clicks), (NAMES_MAX, "campaign", 4990));
    }

    #[test]
    fn the_stored_bytes_are_as_documented() {
        let mut counts = ClickCounts::default();
        counts.add_detail(Detail { hour: 24 * 1000 + 7, traits: "" }, 2);
        counts.add_hour(HourCount { hour: 7, clicks: 3, bots: 0 });
        counts.add_name(NameCount::new(4, "a.b", 3));
        let stored = counts.take_encoded();
        assert_eq!(stored, [1, 7, 10, 4, 4, 3, b'a', b'.', b'b', 6, 3]);
        assert_eq!(EncodedCounts(&stored).only_hour(), Some(7));
    }
}

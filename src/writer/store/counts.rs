//! The clicks of a period, broken down. However many names arrive, a stored one has a bounded size.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::clicks::Detail;

const NAMES_MAX: usize = 50;

/// Clicks by name. What its sum lacks belongs to names that have been let go.
pub type Breakdown = BTreeMap<String, u64>;

/// This is stored, so a change to its fields needs a migration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub clicks: u64,
    pub bot_clicks: u64,
    /// People, by each trait of a `Detail`.
    pub traits: [Breakdown; Detail::TRAITS],
    /// For an owner: all clicks, by `DOMAIN/CODE`.
    pub links: Breakdown,
}

pub fn raise(breakdown: &mut Breakdown, name: &str, clicks: u64) {
    match breakdown.get_mut(name) {
        Some(sum) => *sum = sum.saturating_add(clicks),
        None => drop(breakdown.insert(name.into(), clicks)),
    }
}

/// The names with the most clicks, in that order.
pub fn leaders(breakdown: Breakdown, count: usize) -> Vec<(String, u64)> {
    let mut all = Vec::from_iter(breakdown);
    all.sort_by_key(|&(_, clicks)| std::cmp::Reverse(clicks));
    all.truncate(count);
    all
}

impl Counts {
    pub fn note(&mut self, detail: Detail, clicks: u64) {
        self.clicks = self.clicks.saturating_add(clicks);
        if detail.traits.is_empty() {
            self.bot_clicks = self.bot_clicks.saturating_add(clicks);
        } else {
            self.traits
                .iter_mut()
                .zip(detail.traits.split('\t'))
                .for_each(|(breakdown, name)| raise(breakdown, name, clicks));
        }
    }

    fn breakdowns(&mut self) -> impl Iterator<Item = &mut Breakdown> {
        self.traits.iter_mut().chain([&mut self.links])
    }

    pub fn add(&mut self, other: &Self) {
        self.clicks = self.clicks.saturating_add(other.clicks);
        self.bot_clicks = self.bot_clicks.saturating_add(other.bot_clicks);
        for (ours, theirs) in self.breakdowns().zip(other.traits.iter().chain([&other.links])) {
            theirs.iter().for_each(|(name, &clicks)| raise(ours, name, clicks));
        }
    }

    pub fn encode(mut self) -> Vec<u8> {
        for breakdown in self.breakdowns().filter(|breakdown| breakdown.len() > NAMES_MAX) {
            *breakdown = leaders(std::mem::take(breakdown), NAMES_MAX).into_iter().collect();
        }
        postcard::to_stdvec(&self).expect("it is plain data")
    }

    pub fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).expect("`encode` wrote it")
    }
}

//! Adds up counts for a range of hours. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashMap;

use crate::wire::clicks::Detail;
use crate::writer::model::{ClickReport, Clicks};
use crate::writer::store::clicks::format::{EncodedCounts, HourCount, NO_HOUR};

/// How many names of each breakdown a report has.
const REPORTED_NAMES_MAX: usize = 50;
/// When a breakdown has twice this many names, only this many are kept. The rest count as "other".
const KEPT_NAMES_MAX: usize = 10_000;
/// Clicks with no hour count at noon in UTC, which has the same date in nearly every time zone.
const NOON: i32 = 12;

/// A sum that may be negative until all of its rows have been added.
#[derive(Clone, Copy, Default)]
pub struct SignedClicks {
    pub all: i64,
    bots: i64,
}

impl SignedClicks {
    pub fn add(&mut self, more: Self) {
        self.all = self.all.saturating_add(more.all);
        self.bots = self.bots.saturating_add(more.bots);
    }

    fn of(count: HourCount) -> Self {
        Self { all: count.clicks, bots: count.bots }
    }

    fn people(self) -> i64 {
        self.all.saturating_sub(self.bots)
    }

    pub fn unsigned(self) -> Clicks {
        let all = self.all.max(0);
        Clicks { all: all as u64, bots: self.bots.clamp(0, all) as u64 }
    }
}

fn hour_of(day: i32, count: HourCount) -> i32 {
    day * 24 + if count.hour == NO_HOUR { NOON } else { count.hour.into() }
}

/// The part of a period's clicks that is in these hours.
pub fn clicks_in(hours: &Range<i32>, day: i32, counts: EncodedCounts) -> SignedClicks {
    let mut sum = SignedClicks::default();
    for count in counts.hours().filter(|&count| hours.contains(&hour_of(day, count))) {
        sum.add(SignedClicks::of(count));
    }
    sum
}

pub struct Tally {
    range: Range<i32>,
    hours: HashMap<i32, SignedClicks>,
    /// Clicks by name. They have fractions if only part of a rolled-up day is in the range.
    /// The last has the destinations.
    breakdowns: [HashMap<String, f64>; Detail::TRAITS + 1],
    has_estimated_breakdowns: bool,
    clicks_without_hour: i64,
}

impl Tally {
    pub fn new(range: Range<i32>) -> Self {
        let (hours, breakdowns) = Default::default();
        Self { range, hours, breakdowns, has_estimated_breakdowns: false, clicks_without_hour: 0 }
    }

    /// Adds the part of a period's clicks that is in the range, and returns that part.
    pub fn add(&mut self, day: i32, counts: EncodedCounts) -> SignedClicks {
        let (mut whole, mut in_range) = (SignedClicks::default(), SignedClicks::default());
        for count in counts.hours() {
            let (hour, clicks) = (hour_of(day, count), SignedClicks::of(count));
            whole.add(clicks);
            if self.range.contains(&hour) {
                in_range.add(clicks);
                self.hours.entry(hour).or_default().add(clicks);
                if count.hour == NO_HOUR {
                    self.clicks_without_hour = self.clicks_without_hour.saturating_add(count.clicks);
                }
            }
        }

        if in_range.people() != 0 && whole.people() != 0 {
            let share = in_range.people() as f64 / whole.people() as f64;
            self.has_estimated_breakdowns |= in_range.people() != whole.people();
            for count in counts.names() {
                if let Some(breakdown) = self.breakdowns.get_mut(usize::from(count.dimension)) {
                    *breakdown.entry_ref(count.name).or_default() += count.clicks as f64 * share;
                    if breakdown.len() == 2 * KEPT_NAMES_MAX {
                        *breakdown = leaders(std::mem::take(breakdown), KEPT_NAMES_MAX).into_iter().collect();
                    }
                }
            }
        }
        in_range
    }

    /// A report with no links in it.
    pub fn into_report(self) -> ClickReport {
        let mut hours = BTreeMap::new();
        for (hour, clicks) in self.hours {
            if clicks.all > 0 {
                hours.insert(hour, clicks.unsigned());
            }
        }
        let people = hours.values().fold(0, |sum: u64, clicks| sum.saturating_add(clicks.all - clicks.bots));

        let [breakdowns @ .., destinations] =
            self.breakdowns.map(|names| rounded(leaders(names, REPORTED_NAMES_MAX), people));
        ClickReport {
            hours,
            breakdowns,
            destinations,
            has_estimated_breakdowns: self.has_estimated_breakdowns,
            clicks_without_hour: self.clicks_without_hour.max(0) as u64,
            ..ClickReport::default()
        }
    }
}

/// The names with the most clicks, in that order.
fn leaders(names: HashMap<String, f64>, count: usize) -> Vec<(String, f64)> {
    let mut names = Vec::from_iter(names.into_iter().filter(|&(_, clicks)| clicks > 0.0));
    names.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    names.truncate(count);
    names
}

/// Rounds the running sum, so that the whole numbers add up as the fractions did, and to no more than `people`.
fn rounded(names: Vec<(String, f64)>, people: u64) -> Vec<(String, u64)> {
    let (mut rounded, mut exact_sum, mut rounded_sum) = (Vec::new(), 0.0, 0);
    for (name, clicks) in names {
        exact_sum += clicks;
        let clicks = (exact_sum.round() as u64).min(people) - rounded_sum;
        rounded_sum += clicks;
        if clicks > 0 {
            rounded.push((name, clicks));
        }
    }
    rounded.sort_by_key(|&(_, clicks)| std::cmp::Reverse(clicks));
    rounded
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::writer::store::clicks::format::ClickCounts;

    fn rolled_up_day() -> Vec<u8> {
        let mut counts = ClickCounts::default();
        for (hour, traits, clicks) in [(0, "", 5), (10, "DE", 4), (10, "FR", 1), (20, "FR", 2), (20, "JP", 3)] {
            counts.add_detail(Detail { hour, traits }, clicks);
        }
        counts.take_encoded()
    }

    fn report(hours: Range<i32>) -> ClickReport {
        let mut tally = Tally::new(hours);
        tally.add(0, EncodedCounts(&rolled_up_day()));
        tally.into_report()
    }

    #[test]
    fn part_of_a_rolled_up_day_has_exact_counts_and_breakdowns_in_proportion() {
        let morning = report(0..11);
        assert_eq!(Vec::from_iter(morning.hours.keys().copied()), [0, 10]);
        assert_eq!(morning.total(), Clicks { all: 10, bots: 5 });
        assert_eq!(morning.breakdowns[0], [("DE".into(), 2), ("FR".into(), 2), ("JP".into(), 1)]);
        assert!(morning.has_estimated_breakdowns);
    }

    #[test]
    fn breakdowns_are_exact_if_the_range_has_all_or_none_of_the_days_people() {
        let (all, none) = (report(5..21), report(0..5));
        assert_eq!(all.breakdowns[0], [("DE".into(), 4), ("FR".into(), 3), ("JP".into(), 3)]);
        assert_eq!(none.breakdowns[0], []);
        assert!(!all.has_estimated_breakdowns && !none.has_estimated_breakdowns);
    }
}

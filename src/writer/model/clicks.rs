//! What the store can say about clicks.

use std::collections::BTreeMap;

use super::key::OwnerId;
use super::link::LinkId;
use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::clicks::Detail;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clicks {
    /// Includes `bots`.
    pub all: u64,
    pub bots: u64,
}

impl std::ops::AddAssign for Clicks {
    fn add_assign(&mut self, more: Self) {
        self.all = self.all.saturating_add(more.all);
        self.bots = self.bots.saturating_add(more.bots);
    }
}

/// The clicks that Carom has counted on one link, for all time.
#[derive(Clone, Copy, Debug)]
pub struct ClickTotal {
    pub clicks: u64,
    /// The clicks whose details are stored too. Only these are in reports.
    pub dated_clicks: u64,
    pub bot_clicks: u64,
}

/// Which links a report covers, by what they are now. `None` is any.
#[derive(Clone, Debug, Default)]
pub struct ClickFilter {
    pub owner: Option<OwnerId>,
    pub domain: Option<DomainId>,
    pub tag: Option<String>,
}

/// The clicks in a range of hours.
#[derive(Debug, Default)]
pub struct ClickReport {
    /// The hours that had clicks, counted from 1970 in UTC.
    pub hours: BTreeMap<i32, Clicks>,
    /// For each trait, the names with the most clicks by people, in that order. Other names make up the rest.
    pub breakdowns: [Vec<(String, u64)>; Detail::TRAITS],
    /// Likewise for the destinations of links with rules or a split.
    pub destinations: Vec<(String, u64)>,
    /// The range has part of a day whose breakdowns are no longer kept by the hour, and those were taken in proportion.
    pub has_estimated_breakdowns: bool,
    /// The clicks that release 0.1.0 rolled up into days. They are counted at noon in UTC.
    pub clicks_without_hour: u64,

    /// Up to 100 links with the most clicks, in that order. Empty in a report on one link.
    pub top_links: Vec<(LinkId, Clicks)>,
    /// The links were too many to read, so one with more clicks may be missing from `top_links`.
    pub has_approximate_top_links: bool,
    /// The part of the total that was on links that have since been deleted.
    pub deleted: Clicks,
    /// Set if some of the clicks that were stored after this time are left out, because they have not been folded yet.
    pub complete_until: Option<Time>,
}

impl ClickReport {
    pub fn total(&self) -> Clicks {
        let mut total = Clicks::default();
        self.hours.values().for_each(|&clicks| total += clicks);
        total
    }
}

/// Some of the links that had clicks in a range. The pages' links and deleted links add up to the report's total.
#[derive(Debug)]
pub struct LinkClicksPage {
    /// Those with the most clicks come first.
    pub links: Vec<(LinkId, Clicks)>,
    pub deleted: Clicks,
    /// Where the next page starts.
    pub next: Option<u8>,
    /// As in `ClickReport`.
    pub complete_until: Option<Time>,
}

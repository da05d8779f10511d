//! Summaries: the clicks on all of an owner's links, and on everyone's. With them a report on a million links reads no
//! more rows than a report on one.
//!
//! Every partition has some of an owner's links. So that folds need not wait for each other, a fold does not change a
//! summary's row. It appends to the log of the partition that has the row, which depends on the owner and the day.

use std::collections::BTreeMap;

use super::format::{
    ClickCounts, EVERY_OWNER, EncodedCounts, Entry, LINKS_DIMENSION, LogKind, NameCount, Subject, SubjectClicks,
};
use super::log::LogWriter;
use crate::wire::clicks::partition_of;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SummaryPeriod {
    domain: i32,
    day: i32,
    hour: Option<u8>,
    owner: i64,
}

/// Changes to summaries.
#[derive(Default)]
pub struct Summaries<'a>(BTreeMap<SummaryPeriod, ClickCounts<'a>>);

impl<'a> Summaries<'a> {
    /// Counts these clicks as `owner`'s.
    pub fn add(&mut self, owner: i64, clicks: &'a SubjectClicks) {
        self.change(owner, clicks, 1);
    }

    pub fn subtract(&mut self, owner: i64, clicks: &'a SubjectClicks) {
        self.change(owner, clicks, -1);
    }

    fn change(&mut self, owner: i64, clicks: &'a SubjectClicks, sign: i64) {
        let subject = Subject::from_key(&clicks.subject);
        for period in &clicks.periods {
            let (domain, counts) = (subject.domain(), period.counts());
            let sum =
                self.0.entry(SummaryPeriod { domain, day: period.day, hour: counts.only_hour(), owner }).or_default();
            if sign > 0 {
                sum.add(counts);
            } else {
                sum.subtract(counts);
            }

            if let Subject::Link { code, .. } = subject {
                let total = counts.hours().fold(0, |total: i64, hour| total.saturating_add(hour.clicks));
                sum.add_name(NameCount::new(LINKS_DIMENSION, code, total.saturating_mul(sign)));
            }
        }
    }

    pub fn into_log(self) -> LogWriter {
        let mut log = LogWriter::new(LogKind::Summaries);
        let mut push = |SummaryPeriod { domain, day, owner, .. }: SummaryPeriod, counts: &[u8]| {
            let partition = partition_of(&[owner, day.into()].map(i64::to_be_bytes).concat());
            log.push(partition, Entry::Counts { subject: &Subject::Summary { owner, domain }.key(), day, counts });
        };

        let encoded = Vec::from_iter(self.0.into_iter().map(|(period, mut sum)| (period, sum.take_encoded())));
        let for_everyone = |period: SummaryPeriod| SummaryPeriod { owner: EVERY_OWNER, ..period };
        for owners in encoded.chunk_by(|a, b| for_everyone(a.0) == for_everyone(b.0)) {
            let mut sum = ClickCounts::default();
            for (period, counts) in owners {
                push(*period, counts);
                sum.add(EncodedCounts(counts));
            }
            push(for_everyone(owners[0].0), &sum.take_encoded());
        }
        log
    }
}

//! Adding up the entries of the log, subject by subject.

use hashbrown::HashMap;

use super::counts::{ClickCounts, EncodedCounts};
use super::entry::{Entry, entries};
use super::period::{Period, merge_by_hour};

/// All that some rows of the log say about one subject.
pub struct Update {
    pub subject: Vec<u8>,
    pub clicks: i64,
    pub periods: Vec<Period>,
    pub is_edited: bool,
}

#[derive(Default)]
struct SubjectEntries<'a> {
    clicks: i64,
    /// Each with its day.
    counts: Vec<(i32, EncodedCounts<'a>)>,
    is_edited: bool,
}

impl Update {
    /// The rows have been decompressed. The result is in the order of the subjects' keys.
    pub fn combine(rows: &[Vec<u8>]) -> Vec<Self> {
        let mut by_subject: HashMap<&[u8], SubjectEntries> = HashMap::new();
        for entry in rows.iter().flat_map(|row| entries(row)) {
            let found = by_subject.entry(entry.subject()).or_default();
            match entry {
                Entry::Total { clicks, .. } => found.clicks = found.clicks.saturating_add(clicks),
                Entry::Counts { day, counts, .. } => found.counts.push((day, EncodedCounts(counts))),
                Entry::Edited { .. } => found.is_edited = true,
            }
        }

        let (mut updates, mut sum) = (Vec::with_capacity(by_subject.len()), ClickCounts::default());
        for (subject, SubjectEntries { clicks, mut counts, is_edited }) in by_subject {
            let periods = merge_by_hour(&mut counts, &mut sum);
            updates.push(Self { subject: subject.to_vec(), clicks, periods, is_edited });
        }
        updates.sort_unstable_by(|a, b| a.subject.cmp(&b.subject));
        updates
    }
}

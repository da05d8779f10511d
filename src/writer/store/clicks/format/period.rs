//! Counts together with their day and their subject, and the `hourly` column of `click_days`.

use super::compression::{compress, decompress};
use super::counts::{ClickCounts, EncodedCounts};

/// The clicks of one hour, or of several hours of one day whose breakdowns can no longer be told apart.
pub struct Period {
    /// Since 1970, in UTC.
    pub day: i32,
    pub counts: Vec<u8>,
}

impl Period {
    pub fn counts(&self) -> EncodedCounts<'_> {
        EncodedCounts(&self.counts)
    }
}

/// Clicks that are to be added to one subject's rows.
pub struct SubjectClicks {
    pub subject: Vec<u8>,
    pub owner: i64,
    pub periods: Vec<Period>,
}

/// Adds up the counts that have the same day and hour, and those of each day that have no single hour.
pub fn merge_by_hour<'a>(parts: &mut [(i32, EncodedCounts<'a>)], sum: &mut ClickCounts<'a>) -> Vec<Period> {
    let period_of = |&(day, counts): &(i32, EncodedCounts)| (day, counts.only_hour());
    parts.sort_unstable_by_key(period_of);

    let mut periods = Vec::new();
    for same in parts.chunk_by(|a, b| period_of(a) == period_of(b)) {
        let counts = if let [(_, only)] = same {
            only.0.to_vec()
        } else {
            same.iter().for_each(|&(_, counts)| sum.add(counts));
            sum.take_encoded()
        };
        periods.push(Period { day: same[0].0, counts });
    }
    periods
}

pub fn encode_hourly(periods: &[Period]) -> Vec<u8> {
    let parts = Vec::from_iter(periods.iter().map(|period| &period.counts));
    compress(&postcard::to_stdvec(&parts).expect("a Vec takes any write"))
}

/// A stored day's counts, in the finest periods that it still has.
pub fn decode_hourly(day: i32, counts: &[u8], hourly: Option<&[u8]>) -> Vec<Period> {
    let Some(hourly) = hourly.map(decompress) else { return vec![Period { day, counts: counts.to_vec() }] };
    let parts: Vec<&[u8]> = postcard::from_bytes(&hourly).expect("`encode_hourly` wrote it");
    parts.into_iter().map(|part| Period { day, counts: part.to_vec() }).collect()
}

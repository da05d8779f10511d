//! What is kept about a visitor. It has no address and no user agent.

use crate::link::time::Time;

const HOUR_MS: i64 = 3_600_000;

/// Whole hours since 1970, in UTC.
pub fn hour_of(unix_ms: i64) -> i32 {
    (unix_ms / HOUR_MS) as i32
}

pub fn start_of(hour: i32) -> Time {
    Time::from_unix_ms(i64::from(hour) * HOUR_MS).expect("an hour comes from a time")
}

/// The dimensions of a row. Such a row describes clicks that a row without them has counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detail<'a> {
    pub hour: i32,
    /// A person's country, device, browser, system and referrer, with tabs between them. Empty for a bot.
    pub traits: &'a str,
}

impl<'a> Detail<'a> {
    pub const TRAITS: usize = 5;
    const TRAITS_BYTES_MAX: usize = 400;

    pub fn new(unix_ms: i64, traits: &'a str) -> Option<Self> {
        let is_sound = traits.len() <= Self::TRAITS_BYTES_MAX && traits.split('\t').count() == Self::TRAITS;
        let hour = hour_of(Time::from_unix_ms(unix_ms).ok()?.unix_ms());
        (traits.is_empty() || is_sound).then_some(Self { hour, traits })
    }

    pub fn decode(dimensions: &'a [u8]) -> Option<Self> {
        let (hour, traits) = dimensions.split_first_chunk()?;
        Self::new(i64::from(i32::from_be_bytes(*hour)) * HOUR_MS, str::from_utf8(traits).ok()?)
    }
}

//! What is kept about a visitor. It has no address and no user agent.

use crate::link::time::{HOUR_MS, Time};

/// Whole hours since 1970, in UTC.
pub fn hour_of(unix_ms: i64) -> i32 {
    (unix_ms / HOUR_MS) as i32
}

pub fn start_of(hour: i32) -> Time {
    Time::from_unix_ms(i64::from(hour) * HOUR_MS).expect("an hour comes from a time")
}

/// When a click was, and what is known of who made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Detail<'a> {
    pub hour: i32,
    /// A person's country, device, browser, system and referrer, with tabs between them. If the link has rules or a
    /// split, the destination follows. Empty for a bot.
    pub traits: &'a str,
}

impl<'a> Detail<'a> {
    /// How many traits every person's click has.
    pub const TRAITS: usize = 5;
    pub const DESTINATION_BYTES_MAX: usize = 200;
    const TRAITS_BYTES_MAX: usize = 400;

    /// `None` if the hour is out of range or the traits are malformed.
    pub fn in_hour(hour: i32, traits: &'a str) -> Option<Self> {
        let is_valid = traits.len() <= Self::TRAITS_BYTES_MAX
            && (Self::TRAITS..=Self::TRAITS + 1).contains(&traits.split('\t').count());
        Time::from_unix_ms(i64::from(hour) * HOUR_MS).ok()?;
        (traits.is_empty() || is_valid).then_some(Self { hour, traits })
    }
}

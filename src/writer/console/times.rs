//! Showing and reading times in the browser's zone.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use maud::{Markup, html};

use crate::link::time::Time;
use crate::wire::clicks::Calendar;

#[derive(Clone)]
pub struct Zone(Calendar);

impl Zone {
    pub const UTC: Self = Self(Calendar::UTC);

    pub fn named(name: &str) -> Result<Self, String> {
        Calendar::named(name).map(Self)
    }

    /// The IANA name, such as `America/Los_Angeles`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn time_zone(&self) -> TimeZone {
        self.0.time_zone().clone()
    }

    /// Such as "31 Jan 2030".
    pub fn day(&self, time: Time) -> Markup {
        self.element(time, "day", "%-d %b %Y")
    }

    /// Such as "31 Jan 2030, 18:00 PST".
    pub fn minute(&self, time: Time) -> Markup {
        self.element(time, "minute", "%-d %b %Y, %H:%M %Z")
    }

    /// Such as "31 Jan 2030, 18:00:05 PST".
    pub fn second(&self, time: Time) -> Markup {
        self.element(time, "second", "%-d %b %Y, %H:%M:%S %Z")
    }

    /// The value of a `datetime-local` input.
    pub fn input_value(&self, time: Time) -> String {
        self.format(time, "%Y-%m-%dT%H:%M")
    }

    /// When the zone's clocks show `clock`. If they go back and show it twice, this is the first time.
    pub fn time_at(&self, clock: DateTime) -> Result<Time, String> {
        let candidates = self.0.time_zone().to_ambiguous_timestamp(clock);
        if matches!(candidates.offset(), AmbiguousOffset::Gap { .. }) {
            let (skipped, zone) = (clock.strftime("%H:%M on %-d %b %Y"), self.name());
            return Err(format!("there is no {skipped} in {zone}, because the clocks go forward; choose another time"));
        }
        let time = candidates.earlier().ok().and_then(|time| Time::new(time).ok());
        time.ok_or_else(|| "give a date between 1970 and 9999".into())
    }

    /// console.js writes the text again if the browser turns out to be in another zone.
    fn element(&self, time: Time, precision: &str, format: &str) -> Markup {
        let in_full = format!("{} ({})", self.format(time, "%-d %b %Y, %H:%M:%S"), self.name());
        html! {
            time datetime=(time.to_string()) title=(in_full) data-zone=(self.name()) data-precision=(precision) {
                (self.format(time, format))
            }
        }
    }

    fn format(&self, time: Time, format: &str) -> String {
        time.timestamp().to_zoned_datetime(self.0.time_zone().clone()).strftime(format).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_time_is_refused_and_a_repeated_one_means_the_first() {
        let at = |clock: &str| Zone::named("America/Los_Angeles").unwrap().time_at(clock.parse().unwrap());
        assert!(at("2030-03-10T02:30").unwrap_err().contains("the clocks go forward"));
        assert_eq!(at("2030-11-03T01:30").unwrap().to_string(), "2030-11-03T08:30:00Z");
    }
}

//! A time zone's days, made of the whole hours in UTC by which clicks are counted.

use jiff::civil::{Date, DateTime};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::detail::{hour_of, start_of};
use crate::link::quoted;
use crate::link::time::{HOUR_MS, Time};

/// 9999-12-01 in UTC. Ranges end here at the latest, so that every day around them can be represented.
pub const HOUR_MAX: i32 = 2_932_866 * 24;

/// An hour that has a midnight inside it, as in India, belongs to the day in which the hour starts.
#[derive(Clone, Debug)]
pub struct Calendar(TimeZone);

/// The first whole hour that starts at or after this time.
pub fn hour_from(unix_ms: i64) -> i32 {
    ((unix_ms + HOUR_MS - 1) / HOUR_MS).clamp(0, HOUR_MAX.into()) as i32
}

impl Calendar {
    pub const UTC: Self = Self(TimeZone::UTC);

    /// The rules are built in, so all writers agree, and none needs the system's tzdata.
    pub fn named(name: &str) -> Result<Self, String> {
        match TimeZoneDatabase::bundled().get(name) {
            Ok(zone) if !zone.is_unknown() => Ok(Self(zone)),
            _ => Err(format!("{} is not a time zone; give an IANA name, such as Europe/Berlin", quoted(name))),
        }
    }

    pub fn names() -> Vec<String> {
        TimeZoneDatabase::bundled().available().map(|name| name.to_string()).collect()
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    pub fn time_zone(&self) -> &TimeZone {
        &self.0
    }

    /// What the zone's clocks show when the hour starts.
    pub fn clock_at(&self, hour: i32) -> DateTime {
        self.0.to_datetime(start_of(hour).timestamp())
    }

    /// The first hour that starts once the clocks have shown `time`, or have skipped it.
    pub fn hour_at(&self, time: DateTime) -> i32 {
        match self.0.to_timestamp(time) {
            Ok(time) => hour_from(time.as_millisecond()),
            Err(_) if time.year() < 1970 => 0,
            Err(_) => HOUR_MAX,
        }
    }

    pub fn start_of_day(&self, date: Date) -> i32 {
        self.hour_at(date.at(0, 0, 0, 0))
    }

    /// The first hour after the day.
    pub fn end_of_day(&self, date: Date) -> i32 {
        date.tomorrow().map_or(HOUR_MAX, |next| self.start_of_day(next))
    }

    pub fn day_of(&self, hour: i32) -> Date {
        let date = self.clock_at(hour).date();
        // Clocks that go back just after midnight show the old date again.
        if hour < self.end_of_day(date) { date } else { date.tomorrow().unwrap_or(date) }
    }

    /// Whether the zone is a fraction of an hour from UTC at this hour.
    pub fn has_fractional_offset(&self, hour: i32) -> bool {
        self.0.to_offset(start_of(hour).timestamp()).seconds() % 3600 != 0
    }

    /// A range for people to read: its first and last day, or if it is not whole days, its start and end.
    pub fn describe(&self, from: Time, to: Time) -> String {
        let (start, end) = (hour_of(from.unix_ms()), hour_of(to.unix_ms()));
        let (first, last) = (self.day_of(start), self.day_of(end - 1));
        if (self.start_of_day(first), self.end_of_day(last)) != (start, end) {
            let [start, end] = [start, end].map(|hour| self.clock_at(hour).strftime("%-d %b %Y, %H:%M").to_string());
            return format!("{start} to {end}");
        }
        let [first, last] = [first, last].map(|date| date.strftime("%-d %b %Y").to_string());
        if first == last { first } else { format!("{first} to {last}") }
    }

    /// RFC 3339 with the zone's offset, which tells apart the two hours that share a name when clocks go back.
    pub fn local_time(&self, time: Time) -> String {
        format!("{:.0}", time.timestamp().display_with_offset(self.0.to_offset(time.timestamp())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The day's first hour in UTC, and how many hours it has.
    fn day(zone: &str, date: &str) -> (String, i32) {
        let (calendar, date) = (Calendar::named(zone).unwrap(), date.parse().unwrap());
        let hours = calendar.start_of_day(date)..calendar.end_of_day(date);
        assert!(hours.clone().all(|hour| calendar.day_of(hour) == date));
        (start_of(hours.start).to_string(), hours.end - hours.start)
    }

    #[test]
    fn days_follow_the_clocks() {
        assert_eq!(day("Europe/Berlin", "2024-03-31"), ("2024-03-30T23:00:00Z".into(), 23));
        assert_eq!(day("Europe/Berlin", "2024-10-27"), ("2024-10-26T22:00:00Z".into(), 25));
        // Midnight is skipped, midnight comes twice, clocks go back at 00:01, and a whole day is skipped.
        assert_eq!(day("America/Santiago", "2024-09-08"), ("2024-09-08T04:00:00Z".into(), 23));
        assert_eq!(day("America/Havana", "2024-11-03"), ("2024-11-03T04:00:00Z".into(), 25));
        assert_eq!(day("America/St_Johns", "2010-11-07"), ("2010-11-07T03:00:00Z".into(), 25));
        assert_eq!(day("Pacific/Apia", "2011-12-30").1, 0);
    }

    #[test]
    fn an_hour_with_midnight_in_it_belongs_to_the_earlier_day() {
        assert_eq!(day("Asia/Kolkata", "2024-06-02"), ("2024-06-01T19:00:00Z".into(), 24));
    }

    #[test]
    fn days_stay_between_1970_and_9999() {
        assert_eq!(start_of(HOUR_MAX).to_string(), "9999-12-01T00:00:00Z");
        let calendar = Calendar::named("Pacific/Kiritimati").unwrap();
        assert_eq!((calendar.start_of_day(Date::MIN), calendar.end_of_day(Date::MAX)), (0, HOUR_MAX));
    }
}

//! Turns what a caller asks for into a range of whole hours. No I/O.

use std::ops::Range;

use jiff::ToSpan;

use crate::link::time::Time;
use crate::wire::api::{Interval, RangeBound, StatsQuery};
use crate::wire::clicks::{Calendar, HOUR_MAX, hour_from, hour_of};
use crate::writer::error::ServiceError;

const DEFAULT_DAYS: u16 = 30;
/// A longer range is reported by the day, unless the caller chooses.
const HOURLY_RANGE_HOURS_MAX: i32 = 72;

#[derive(Debug)]
pub struct ReportRange {
    pub calendar: Calendar,
    /// Whole intervals. Never empty.
    pub hours: Range<i32>,
    pub interval: Interval,
    /// The period before, if the caller wants it and there is one.
    pub previous: Option<Range<i32>>,
}

impl ReportRange {
    pub fn new(query: &StatsQuery, now: Time) -> Result<Self, ServiceError> {
        check_length(query)?;
        let calendar = match &query.timezone {
            Some(name) => Calendar::named(name).map_err(|cause| ServiceError::field("timezone", cause))?,
            None => Calendar::UTC,
        };
        let this_hour = hour_of(now.unix_ms());

        let mut hours = hours_asked_for(query, &calendar, this_hour);
        let are_times_swapped =
            matches!((query.from, query.to), (Some(RangeBound::Time(from)), Some(RangeBound::Time(to))) if from >= to);
        if hours.is_empty() || are_times_swapped {
            return Err(match (query.from, query.to) {
                (Some(_), Some(_)) => ServiceError::field("from", "the start must be before the end"),
                (Some(_), None) => ServiceError::field("from", "the start must not be in the future"),
                (None, _) => ServiceError::field("to", "the end must be after the start of 1970"),
            });
        }

        let is_short = query.hours.is_some() || hours.end - hours.start <= HOURLY_RANGE_HOURS_MAX;
        let interval = query.interval.unwrap_or(if is_short { Interval::Hour } else { Interval::Day });
        if interval == Interval::Day {
            let (first, last) = (calendar.day_of(hours.start), calendar.day_of(hours.end - 1));
            hours = calendar.start_of_day(first)..calendar.end_of_day(last);
        }

        let previous = if query.compare == Some(true) { period_before(&calendar, &hours, this_hour) } else { None };
        Ok(Self { calendar, hours, interval, previous })
    }

    /// The first hour of the interval that has this hour.
    pub fn start_of_interval(&self, hour: i32) -> i32 {
        match self.interval {
            Interval::Hour => hour,
            Interval::Day => self.calendar.start_of_day(self.calendar.day_of(hour)),
        }
    }
}

fn check_length(query: &StatsQuery) -> Result<(), ServiceError> {
    let mut has_start = query.from.is_some();
    for (name, count) in [("days", query.days), ("hours", query.hours)] {
        match count {
            Some(0) => return Err(ServiceError::field(name, "give 1 or more")),
            Some(_) if has_start => return Err(ServiceError::field(name, "give only one of from, days and hours")),
            Some(_) => has_start = true,
            None => {}
        }
    }
    Ok(())
}

/// The range may be empty.
fn hours_asked_for(query: &StatsQuery, calendar: &Calendar, this_hour: i32) -> Range<i32> {
    let end = match query.to {
        Some(RangeBound::Time(time)) => hour_from(time.unix_ms()),
        Some(RangeBound::Date(date)) => calendar.end_of_day(date),
        None => this_hour + 1,
    };
    match (query.from, query.hours) {
        (Some(RangeBound::Time(time)), _) => hour_of(time.unix_ms()).min(HOUR_MAX)..end,
        (Some(RangeBound::Date(date)), _) if query.to.is_none() => {
            calendar.start_of_day(date)..calendar.end_of_day(calendar.day_of(this_hour))
        }
        (Some(RangeBound::Date(date)), _) => calendar.start_of_day(date)..end,
        (None, Some(hours)) => (end - i32::from(hours)).max(0)..end,
        (None, None) if end == 0 => 0..0,
        (None, None) => {
            let (last, days) = (calendar.day_of(end - 1), i32::from(query.days.unwrap_or(DEFAULT_DAYS)));
            let start = calendar.start_of_day(last.saturating_sub((days - 1).days()));
            start..if query.to.is_some() { end } else { calendar.end_of_day(last) }
        }
    }
}

/// As many days, or else hours, just before `hours`. If part of `hours` is still to come, the same part is left out, so
/// that this morning is not compared with the whole of an earlier day.
fn period_before(calendar: &Calendar, hours: &Range<i32>, this_hour: i32) -> Option<Range<i32>> {
    let elapsed_end = hours.end.min(this_hour + 1);
    if elapsed_end <= hours.start {
        return None;
    }

    let (first_day, day_after) = (calendar.day_of(hours.start), calendar.day_of(hours.end));
    let is_whole_days = (calendar.start_of_day(first_day)..calendar.start_of_day(day_after)) == *hours;
    let before = if is_whole_days {
        let days = day_after - first_day;
        let end = if elapsed_end == hours.end {
            hours.start
        } else {
            calendar.hour_at(calendar.clock_at(elapsed_end).saturating_sub(days)).min(hours.start)
        };
        calendar.start_of_day(first_day.saturating_sub(days))..end
    } else {
        let length = hours.end - hours.start;
        (hours.start - length).max(0)..elapsed_end - length
    };
    (!before.is_empty()).then_some(before)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::clicks::start_of;

    fn range(query: &str) -> Result<ReportRange, ServiceError> {
        let query = axum::extract::Query::try_from_uri(&format!("/?compare=true&{query}").parse().unwrap()).unwrap();
        ReportRange::new(&query, "2024-04-02T10:20:00Z".parse().unwrap())
    }

    fn written(hours: Range<i32>) -> String {
        [hours.start, hours.end].map(|hour| start_of(hour).to_string()[5..13].to_owned()).join(" ")
    }

    #[test]
    fn a_range_has_exactly_the_days_or_hours_asked_for() {
        for (query, expected) in [
            ("", "03-04T00 04-03T00"),
            ("days=7", "03-27T00 04-03T00"),
            ("days=7&timezone=Europe/Berlin", "03-26T23 04-02T22"),
            ("days=1&timezone=Pacific/Auckland", "04-01T11 04-02T11"),
            ("hours=24", "04-01T11 04-02T11"),
            ("to=2024-03-30", "03-01T00 03-31T00"),
            ("from=2024-03-31&to=2024-03-31&timezone=Europe/Berlin", "03-30T23 03-31T22"),
            ("from=2024-03-01T10:30:00Z&to=2024-03-01T11:00:01Z", "03-01T10 03-01T12"),
            ("from=2024-03-01T10:30:00Z&to=2024-03-01T11:00:00Z&interval=day", "03-01T00 03-02T00"),
        ] {
            assert_eq!(written(range(query).unwrap().hours), expected, "{query}");
        }
    }

    #[test]
    fn the_period_before_stops_at_the_same_time_of_day() {
        for (query, expected) in [
            ("days=7", "03-20T00 03-26T11"),
            // 13:00 in Berlin, before and after the clocks went forward.
            ("days=7&timezone=Europe/Berlin", "03-19T23 03-26T12"),
            ("hours=24", "03-31T11 04-01T11"),
            ("from=2024-04-02", "04-01T00 04-01T11"),
            ("from=2024-04-01&to=2024-04-01&timezone=Europe/Berlin", "03-30T23 03-31T22"),
        ] {
            assert_eq!(written(range(query).unwrap().previous.unwrap()), expected, "{query}");
        }
        for query in ["from=0", "from=2030-01-01&to=2030-01-02"] {
            assert_eq!(range(query).unwrap().previous, None, "{query}");
        }
    }

    #[test]
    fn extreme_ranges_are_refused_or_have_hours_that_are_times() {
        let bounds = ["0", "1", "1970-01-01", "2011-12-30", "9999-11-30", "9999-12-31", "9999-12-30T22:00:00Z"];
        for zone in ["UTC", "Pacific/Apia", "Pacific/Kiritimati", "Asia/Kathmandu"] {
            for to in bounds {
                let starts = bounds.map(|from| format!("from={from}"));
                for start in starts.iter().map(String::as_str).chain(["days=65535", "hours=65535&interval=day"]) {
                    let Ok(range) = range(&format!("timezone={zone}&to={to}&{start}")) else { continue };
                    for hours in [Some(range.hours), range.previous].into_iter().flatten() {
                        assert!(0 <= hours.start && hours.start < hours.end && hours.end <= HOUR_MAX, "{start} {to}");
                    }
                }
            }
        }
    }
}

//! Turns stored clicks into the API's report, and says in words what is not exact in it. No I/O.

use std::ops::Range;

use super::range::ReportRange;
use crate::link::time::Time;
use crate::wire::api::{Interval, OTHER, Point, PreviousPeriod, Report, Share};
use crate::wire::clicks::{hour_of, start_of};
use crate::writer::error::ServiceError;
use crate::writer::model::ClickReport;

/// Over five years of hours. A report with this many still fits in a response of 4 MiB.
const POINTS_MAX: usize = 50_000;

pub const APPROXIMATE_TOP_LINKS: &str = "The list of top links is approximate, because so many links were clicked: a \
    link may be missing from it. The CSV has every link.";
pub const TOTALS_ONLY: &str = "This installation runs with --totals-only, so new clicks have no time and are in no \
    range. Each link still shows its total.";
pub const ONLY_DATED_CLICKS: &str = "Imported totals, and clicks counted with --totals-only, are not in any range.";
pub const EXACT_TAGS: &str = "Tags are matched exactly, case included.";
const ESTIMATED_BREAKDOWNS: &str = "The breakdowns are partly estimated. Older breakdowns are kept by the day in UTC, \
    and this range has only part of such a day, which was taken in proportion. The numbers of clicks are exact.";

fn count_of(clicks: u64) -> String {
    if clicks == 1 { "1 click".into() } else { format!("{} clicks", indicatif::HumanCount(clicks)) }
}

pub fn rounded_days_note(range: &ReportRange) -> String {
    format!(
        "Days are rounded to whole hours in UTC. Midnight in {} falls inside such an hour, and all of that hour counts \
         towards the day before.",
        range.calendar.name()
    )
}

pub fn incomplete_note(complete_until: Time) -> String {
    format!("Some clicks that arrived after {complete_until:.0} are still being added, and are not counted here yet.")
}

/// Explains the part of a link's total that is in no range.
pub fn undated_notes(imported: u64, without_details: u64) -> Vec<String> {
    let mut notes = Vec::new();
    if imported > 0 {
        let clicks = count_of(imported);
        notes.push(format!("The total includes {clicks} imported with no time, which no range covers."));
    }
    if without_details > 0 {
        notes.push(format!(
            "The total includes {} with no time, which no range covers. Carom runs or ran with --totals-only, or the \
             details are still on their way, or an overloaded edge dropped them.",
            count_of(without_details)
        ));
    }
    notes
}

/// Whether the range starts or ends at a rounded midnight.
pub fn has_rounded_ends(range: &ReportRange) -> bool {
    range.calendar.has_fractional_offset(range.hours.start) || range.calendar.has_fractional_offset(range.hours.end)
}

pub fn previous_period(hours: &Range<i32>, stored: &ClickReport) -> PreviousPeriod {
    let total = stored.total();
    PreviousPeriod { from: start_of(hours.start), to: start_of(hours.end), clicks: total.all, bot_clicks: total.bots }
}

fn series(stored: &ClickReport, range: &ReportRange) -> Result<Vec<Point>, ServiceError> {
    let mut series = Vec::<Point>::new();
    for (&hour, clicks) in &stored.hours {
        let at = start_of(range.start_of_interval(hour));
        match series.last_mut() {
            Some(point) if point.at == at => {
                point.clicks += clicks.all;
                point.bot_clicks += clicks.bots;
            }
            _ => series.push(Point { at, clicks: clicks.all, bot_clicks: clicks.bots }),
        }
        if series.len() > POINTS_MAX {
            let cause = format!("the series has over {POINTS_MAX} points; ask for a shorter range, or for days");
            return Err(ServiceError::field("from", cause));
        }
    }
    Ok(series)
}

/// The leading names, and last the rest of `people` as `other`.
fn shares(leaders: Vec<(String, u64)>, people: u64) -> Vec<Share> {
    let (mut shares, mut rest) = (Vec::new(), people);
    for (name, clicks) in leaders {
        if name != OTHER {
            rest = rest.saturating_sub(clicks);
            shares.push(Share { name, clicks });
        }
    }
    if rest > 0 {
        shares.push(Share { name: OTHER.into(), clicks: rest });
    }
    shares
}

pub fn report(
    stored: ClickReport,
    range: &ReportRange,
    previous: Option<PreviousPeriod>,
) -> Result<Report, ServiceError> {
    let (total, series) = (stored.total(), series(&stored, range)?);
    let days_rounded = has_rounded_ends(range)
        || series.iter().any(|point| range.calendar.has_fractional_offset(hour_of(point.at.unix_ms())));

    let mut notes = Vec::from_iter(stored.complete_until.map(incomplete_note));
    if days_rounded {
        notes.push(rounded_days_note(range));
    }
    if stored.has_estimated_breakdowns {
        notes.push(ESTIMATED_BREAKDOWNS.into());
    }
    let is_by_utc_day = range.interval == Interval::Day && range.calendar.name() == "UTC";
    if stored.clicks_without_hour > 0 && !is_by_utc_day {
        let clicks = count_of(stored.clicks_without_hour);
        notes.push(format!("Carom 0.1.0 kept only the day in UTC for {clicks}, counted here at 12:00 UTC."));
    }

    let [countries, devices, browsers, systems, referrers] =
        stored.breakdowns.map(|leaders| shares(leaders, total.all - total.bots));
    Ok(Report {
        from: start_of(range.hours.start),
        to: start_of(range.hours.end),
        interval: range.interval,
        timezone: range.calendar.name().into(),
        series,
        countries,
        devices,
        browsers,
        systems,
        referrers,
        destinations: shares(stored.destinations, 0),
        previous,
        days_rounded,
        breakdowns_estimated: stored.has_estimated_breakdowns,
        clicks_without_hour: stored.clicks_without_hour,
        complete_until: stored.complete_until,
        notes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::clicks::Calendar;
    use crate::writer::model::Clicks;

    fn by_hour(hours: Range<i32>) -> (ClickReport, ReportRange) {
        let clicks = hours.clone().map(|hour| (hour, Clicks { all: 1, bots: 0 })).collect();
        let range = ReportRange { calendar: Calendar::UTC, hours, interval: Interval::Hour, previous: None };
        (ClickReport { hours: clicks, ..ClickReport::default() }, range)
    }

    #[test]
    fn a_report_says_which_clicks_are_missing_or_have_no_hour() {
        let (stored, range) = by_hour(12..13);
        let stored = ClickReport { clicks_without_hour: 1, complete_until: Some(start_of(13)), ..stored };
        let notes = report(stored, &range, None).unwrap().notes;
        assert!(notes[0].contains("after 1970-01-01T13:00:00Z"), "{notes:?}");
        assert!(notes[1].contains("1 click, counted here at 12:00 UTC"), "{notes:?}");
    }

    #[test]
    fn a_series_is_refused_when_it_is_too_long_and_never_cut() {
        let (stored, range) = by_hour(0..POINTS_MAX as i32 + 1);
        assert!(report(stored, &range, None).unwrap_err().message.contains("shorter range"));
    }
}

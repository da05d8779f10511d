//! A report's series, as a bar chart with labelled axes and as a table.

use maud::{Markup, html};

use crate::link::time::Time;
use crate::wire::api::{Interval, Point, Report};
use crate::wire::clicks::{Calendar, hour_of};
use crate::writer::console::widgets::number;

/// As many dates as fit under the chart on a phone.
const TICKS_MAX: usize = 6;
/// Up to this many bars each have a short label, and their numbers fit on a phone.
const LABELLED_BARS_MAX: usize = 7;
/// On a wider screen, up to this many bars have their numbers above them.
const NUMBERED_BARS_MAX: usize = 31;
/// In percent of the chart. Bars that would be thinner overlap, so that none disappears.
const BAR_WIDTH_MIN: f64 = 0.15;

fn percent(value: f64) -> String {
    format!("{value:.2}%")
}

/// A round number that is at least `peak`, and whose half is a whole number.
fn axis_top(peak: u64) -> u64 {
    let step = 2 * 10_u64.pow(peak.max(10).ilog10() - 1);
    let step = if peak > 20 * step { 5 * step } else { step };
    peak.max(1).div_ceil(step).saturating_mul(step)
}

/// At most five characters, such as 950, 1.2k or 34M.
fn short_number(count: u64) -> String {
    for (unit, suffix) in [(1e9, 'G'), (1e6, 'M'), (1e3, 'k')] {
        let scaled = count as f64 / unit;
        if scaled >= 1.0 {
            let decimals = usize::from(scaled < 100.0 && scaled.fract() != 0.0);
            return format!("{scaled:.decimals$}{suffix}");
        }
    }
    count.to_string()
}

struct TimeAxis<'a> {
    calendar: &'a Calendar,
    interval: Interval,
    first_hour: i32,
    /// How many intervals the range has.
    slots: usize,
}

impl<'a> TimeAxis<'a> {
    fn new(report: &Report, calendar: &'a Calendar) -> Self {
        let first_hour = hour_of(report.from.unix_ms());
        let axis = Self { calendar, interval: report.interval, first_hour, slots: 0 };
        Self { slots: axis.slot_of(report.to).max(1), ..axis }
    }

    /// Days are rounded, because some have 23 or 25 hours.
    fn slot_of(&self, time: Time) -> usize {
        let hours = (hour_of(time.unix_ms()) - self.first_hour) as usize;
        if self.interval == Interval::Hour { hours } else { (hours + 12) / 24 }
    }

    /// In percent of the chart's width.
    fn middle_of(&self, slot: usize) -> f64 {
        (slot as f64 + 0.5) * 100.0 / self.slots as f64
    }

    fn slots_per_tick(&self) -> usize {
        if self.slots <= LABELLED_BARS_MAX { 1 } else { self.slots.div_ceil(TICKS_MAX) }
    }

    /// The two lines under a slot.
    fn tick(&self, slot: usize) -> [String; 2] {
        let (hour, formats) = match self.interval {
            Interval::Hour => (slot, ["%H:%M", "%-d %b"]),
            Interval::Day if self.slots <= LABELLED_BARS_MAX => (slot * 24 + 12, ["%a", "%-d"]),
            Interval::Day => (slot * 24 + 12, ["%-d %b", "%Y"]),
        };
        let clock = self.calendar.clock_at(self.first_hour + hour as i32);
        formats.map(|format| clock.strftime(format).to_string())
    }

    fn name(&self, at: Time) -> String {
        let hour = hour_of(at.unix_ms());
        match self.interval {
            Interval::Hour => self.calendar.clock_at(hour).strftime("%-d %b %Y, %H:%M").to_string(),
            Interval::Day => self.calendar.day_of(hour).strftime("%a %-d %b %Y").to_string(),
        }
    }
}

fn bars(report: &Report, axis: &TimeAxis) -> Markup {
    let top = axis_top(report.series.iter().map(|point| point.clicks).max().unwrap_or(0));
    let height = |clicks: u64| clicks as f64 * 100.0 / top as f64;
    let width = (70.0 / axis.slots as f64).max(BAR_WIDTH_MIN);
    let bar = |class: &str, middle: f64, clicks: u64| {
        html! {
            rect class=(class) x=(percent(middle - width / 2.0)) width=(percent(width))
                y=(percent(100.0 - height(clicks))) height=(percent(height(clicks))) {}
        }
    };

    html! {
        svg.chart.dense[axis.slots > LABELLED_BARS_MAX] role="img" aria-label="Clicks over time; the table below has the figures" {
            @for clicks in [0, top / 2, top] {
                @let y = percent(100.0 - height(clicks));
                line x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="-6" y=(y) dy="4" text-anchor="end" { (short_number(clicks)) }
            }
            @for &Point { at, clicks, bot_clicks } in &report.series {
                @let middle = axis.middle_of(axis.slot_of(at));
                g {
                    title { (axis.name(at)) ": " (number(clicks - bot_clicks)) " by people, " (number(bot_clicks)) " by bots" }
                    (bar("bots", middle, clicks)) (bar("people", middle, clicks - bot_clicks))
                    @if axis.slots <= NUMBERED_BARS_MAX {
                        text.value x=(percent(middle)) y=(percent(100.0 - height(clicks))) dy="-4" text-anchor="middle" { (short_number(clicks)) }
                    }
                }
            }
            @for slot in (0..axis.slots).rev().step_by(axis.slots_per_tick()) {
                @for (line, dy) in axis.tick(slot).into_iter().zip([16, 30]) {
                    text x=(percent(axis.middle_of(slot))) y="100%" dy=(dy) text-anchor="middle" { (line) }
                }
            }
        }
    }
}

pub fn show(report: &Report, calendar: &Calendar) -> Markup {
    let axis = TimeAxis::new(report, calendar);
    let unit = if report.interval == Interval::Hour { "Hour" } else { "Day" };
    html! {
        div.plot { (bars(report, &axis)) }
        details #series {
            summary { (unit) "s with clicks, as a table" }
            table.figures {
                thead { tr { th { (unit) } th { "People" } th { "Bots" } th { "All" } } }
                tbody {
                    @for &Point { at, clicks, bot_clicks } in &report.series {
                        tr { td { (axis.name(at)) } td { (number(clicks - bot_clicks)) } td { (number(bot_clicks)) } td { (number(clicks)) } }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_ends_at_a_round_number_that_is_written_short() {
        assert_eq!([1, 7, 10, 23, 41, 99, 101, 4321].map(axis_top), [2, 8, 10, 24, 50, 100, 120, 5000]);
        assert_eq!([950, 1000, 1240, 250_400, 34_000_000].map(short_number), ["950", "1k", "1.2k", "250k", "34M"]);
    }
}

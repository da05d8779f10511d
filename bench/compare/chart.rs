//! The charts: throughput for each load, and latency against load.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::load::{Runs, count};

const FONT: (&str, i32) = ("sans-serif", 15);

pub enum Chart {
    /// Four loads, each with its name.
    Throughput(Vec<(&'static str, Vec<Runs>)>),
    /// By the rate that was offered, from the lowest.
    Latency(Vec<(f64, Vec<Runs>)>),
}

impl Chart {
    pub fn file_name(&self) -> &'static str {
        match self {
            Self::Throughput(_) => "throughput.svg",
            Self::Latency(_) => "latency.svg",
        }
    }

    pub fn description(&self) -> &'static str {
        match self {
            Self::Throughput(_) => "Throughput of each server",
            Self::Latency(_) => "Latency against load",
        }
    }

    pub fn draw(&self, dir: &Path) -> anyhow::Result<()> {
        let file = dir.join(self.file_name());
        let page = SVGBackend::new(&file, (960, 310)).into_drawing_area();
        page.fill(&WHITE)?;
        match self {
            Self::Throughput(loads) => {
                for (area, (load, all)) in page.split_evenly((2, 2)).iter().zip(loads) {
                    bars(area, load, all)?;
                }
            }
            Self::Latency(rates) => lines(&page, rates)?,
        }
        Ok(page.present()?)
    }
}

/// The server's name, without its version.
fn product(runs: &Runs) -> &str {
    runs.server.split(' ').next().unwrap_or_default()
}

fn colour(runs: &Runs) -> RGBColor {
    match product(runs) {
        "floor" => RGBColor(150, 150, 150),
        "nginx" => RGBColor(0, 158, 115),
        "HAProxy" => RGBColor(230, 159, 0),
        _ => RGBColor(0, 114, 178),
    }
}

fn lines(area: &DrawingArea<SVGBackend, Shift>, rates: &[(f64, Vec<Runs>)]) -> anyhow::Result<()> {
    let points =
        |server: usize| rates.iter().map(move |(rate, all)| (rate / 1000.0, all[server].median(|run| run.p99_ms)));
    let highest = rates.last().map_or(1.0, |(rate, _)| rate / 1000.0);
    let mut chart = ChartBuilder::on(area)
        .caption("p99 latency against load (unpipelined, Zipf)", FONT)
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(55)
        .build_cartesian_2d(0.0..highest * 1.05, (0.01..5000.0).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("thousands of requests a second offered")
        .y_desc("ms")
        .x_label_formatter(&|x| format!("{x:.0}"))
        .draw()?;
    for (number, runs) in rates[0].1.iter().enumerate() {
        let colour = colour(runs);
        let line = LineSeries::new(points(number), colour.filled().stroke_width(2)).point_size(3);
        chart
            .draw_series(line)?
            .label(product(runs))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(FONT)
        .background_style(WHITE)
        .draw()?;
    Ok(())
}

fn bars(area: &DrawingArea<SVGBackend, Shift>, load: &str, all: &[Runs]) -> anyhow::Result<()> {
    let highest = all.iter().map(Runs::rate).fold(0.0, f64::max);
    area.draw(&Text::new(format!("{load}: requests a second"), (16, 14), FONT))?;
    for (row, runs) in (0..).zip(all) {
        let (y, end) = (38 + 26 * row, 90 + (290.0 * runs.rate() / highest) as i32);
        area.draw(&Text::new(product(runs), (16, y + 4), FONT))?;
        area.draw(&Rectangle::new([(90, y), (end, y + 19)], colour(runs).filled()))?;
        area.draw(&Text::new(count(runs.rate()).to_string(), (end + 6, y + 4), FONT))?;
    }
    Ok(())
}

//! The chart: throughput for each load, and latency against load.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::load::Runs;
use crate::report::{Report, count};

const FONT: (&str, i32) = ("sans-serif", 15);

fn colour(server: &str) -> RGBColor {
    match server {
        "floor" => RGBColor(150, 150, 150),
        "nginx" => RGBColor(0, 158, 115),
        "HAProxy" => RGBColor(230, 159, 0),
        _ => RGBColor(0, 114, 178),
    }
}

pub fn draw(report: &Report, file: &Path) -> anyhow::Result<()> {
    let page = SVGBackend::new(file, (960, 620)).into_drawing_area();
    page.fill(&WHITE)?;
    let (top, bottom) = page.split_vertically(300);
    for (area, (load, all)) in top.split_evenly((2, 2)).iter().zip(&report.throughput_chart) {
        bars(area, load, all)?;
    }
    let points = |server: usize| {
        report
            .latency_chart
            .iter()
            .filter_map(move |(rate, all)| Some((rate / 1000.0, all.get(server)?.median(|run| run.p99_ms))))
    };
    let highest = report.latency_chart.last().map_or(1.0, |(rate, _)| rate / 1000.0);
    let mut chart = ChartBuilder::on(&bottom)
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
    for (number, runs) in report.latency_chart[0].1.iter().enumerate() {
        let colour = colour(runs.server);
        let line = LineSeries::new(points(number), colour.filled().stroke_width(2)).point_size(3);
        chart
            .draw_series(line)?
            .label(runs.server)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(FONT)
        .background_style(WHITE)
        .draw()?;
    Ok(page.present()?)
}

fn bars(area: &DrawingArea<SVGBackend, Shift>, load: &str, all: &[Runs]) -> anyhow::Result<()> {
    let highest = all.iter().map(Runs::rate).fold(0.0, f64::max);
    area.draw(&Text::new(format!("{load}: requests a second"), (16, 14), FONT))?;
    for (row, runs) in (0..).zip(all) {
        let (y, end) = (38 + 26 * row, 90 + (290.0 * runs.rate() / highest) as i32);
        area.draw(&Text::new(runs.server, (16, y + 4), FONT))?;
        area.draw(&Rectangle::new([(90, y), (end, y + 19)], colour(runs.server).filled()))?;
        area.draw(&Text::new(count(runs.rate()).to_string(), (end + 6, y + 4), FONT))?;
    }
    Ok(())
}

//! One part's figures, as its section of docs/performance.md.

use std::path::Path;

use indicatif::HumanCount;

use crate::chart::Chart;
use crate::load::{Run, Runs, count, median};
use crate::machine::Machine;
use crate::servers::Clicks;

const END: &str = "<!-- to here -->";
/// Below this the client was the limit, and the rate says nothing of the server.
pub const BUSY_MIN: f64 = 0.95;

#[derive(Default)]
pub struct Report {
    /// The sentences above the tables.
    pub notes: Vec<String>,
    pub clicks: Clicks,
    pub chart: Option<Chart>,
    targets: Vec<String>,
    rates: Vec<String>,
    costs: Vec<String>,
    latencies: Vec<String>,
    /// The comparison with `--baseline`, which is printed and never written to the docs.
    baseline_rows: Vec<String>,
}

/// A number of links, such as `10M` or `30,000`.
pub fn links(number: usize) -> String {
    if number.is_multiple_of(1_000_000) {
        format!("{}M", number / 1_000_000)
    } else {
        HumanCount(number as u64).to_string()
    }
}

fn range(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::MAX, 0.0], |[low, high], value| [low.min(value), high.max(value)])
}

impl Report {
    pub fn new(machine: &Machine, link_count: usize) -> Self {
        let Machine { runs, seconds, .. } = machine;
        let (machine, links) = (machine.describe(), links(link_count));
        let setting = format!("Measured on {machine}, with {links} links; medians of {runs} runs of {seconds} s.");
        Self { notes: vec![setting], ..Self::default() }
    }

    pub fn target(&mut self, measure: &str, measured: String, target: &str, is_met: bool) {
        eprintln!("{measure}: {measured} (target {target})");
        self.targets.push(format!("| {measure} | {measured} | {target} | {} |", if is_met { "yes" } else { "**no**" }));
    }

    /// A target for the ratio of two rates. If the other server's core had time to spare, its rate is too low and
    /// would flatter Carom; the ratio of processor time for a request is given beside it.
    pub fn ratio(&mut self, measure: &str, ours: &Runs, theirs: &Runs, least: f64) {
        self.rate_ratio(measure, [ours, theirs], &[ours, theirs], least);
    }

    /// `ratio` for a Carom that has a limit other than its core, such as a disk.
    pub fn ratio_of_limited(&mut self, measure: &str, ours: &Runs, theirs: &Runs, least: f64) {
        self.rate_ratio(measure, [ours, theirs], &[theirs], least);
    }

    fn rate_ratio(&mut self, measure: &str, [ours, theirs]: [&Runs; 2], must_be_busy: &[&Runs], least: f64) {
        // Within each round, where the two ran closest in time.
        let ratio = median(ours.runs.iter().zip(&theirs.runs).map(|(ours, theirs)| ours.rate / theirs.rate));
        let mut measured = format!("{ratio:.2} ×");
        let is_proven = must_be_busy.iter().all(|runs| runs.median(|run| run.busy) >= BUSY_MIN);
        let by_time = theirs.cost_us() / ours.cost_us();
        if !is_proven {
            measured += &format!(", not proven: a server's core was under 95% busy; {by_time:.2} × by CPU time");
        }
        self.target(measure, measured, &format!("≥ {least} ×"), ratio >= least && is_proven);
    }

    /// A target for how many times as much CPU time the other server takes for a request.
    pub fn cost_ratio(&mut self, measure: &str, ours: &Runs, theirs: &Runs, least: f64) {
        let ratio = median(ours.runs.iter().zip(&theirs.runs).map(|(ours, theirs)| theirs.cost_us / ours.cost_us));
        self.target(measure, format!("{ratio:.2} ×"), &format!("≥ {least} ×"), ratio >= least);
    }

    pub fn costs(&mut self, load: &str, all: &[Runs]) {
        for (place, runs) in all.iter().enumerate() {
            let (load, cost_us) = (if place == 0 { load } else { "" }, runs.cost_us());
            let [low, high] = range(runs.runs.iter().map(|run| run.cost_us));
            let decimals = if cost_us < 100.0 { 1 } else { 0 };
            self.costs.push(format!(
                "| {load} | {} | {cost_us:.decimals$} | {low:.decimals$} to {high:.decimals$} | {} |",
                runs.server,
                count(1e6 / cost_us)
            ));
        }
    }

    pub fn rates(&mut self, load: &str, all: &[Runs]) {
        for (place, runs) in all.iter().enumerate() {
            let [low, high] = range(runs.runs.iter().map(|run| run.rate)).map(count);
            let (load, busy) = (if place == 0 { load } else { "" }, runs.median(|run| run.busy) * 100.0);
            self.rates.push(format!(
                "| {load} | {} | {} | {low} to {high} | {:.2} | {busy:.0}% |",
                runs.server,
                count(runs.rate()),
                runs.cost_us()
            ));
        }
    }

    pub fn latencies(&mut self, load: &str, all: &[Runs]) {
        for (place, runs) in all.iter().enumerate() {
            let load = if place == 0 { load } else { "" };
            self.latencies.push(format!(
                "| {load} | {} | {:.2} | {:.2} |",
                runs.server,
                runs.median(|run| run.p99_ms),
                runs.median(|run| run.p99_9_ms)
            ));
        }
    }

    pub fn baseline_rates(&mut self, load: &str, ours: &Runs, baseline: &Runs) {
        self.baseline_row(load, "requests/s", 0, ours, baseline, |run| run.rate);
        self.baseline_row(load, "CPU µs a request", 2, ours, baseline, |run| run.cost_us);
        self.baseline_row(load, "core busy, %", 0, ours, baseline, |run| run.busy * 100.0);
    }

    pub fn baseline_latencies(&mut self, load: &str, ours: &Runs, baseline: &Runs) {
        self.baseline_row(load, "p99, ms", 3, ours, baseline, |run| run.p99_ms);
        self.baseline_row(load, "p99.9, ms", 3, ours, baseline, |run| run.p99_9_ms);
    }

    pub fn baseline_size(&mut self, what: &str, ours: usize, baseline: usize) {
        let ratio = ours as f64 / baseline as f64;
        self.baseline_rows.push(format!("| {what} | bytes | {ours} | {baseline} | {ratio:.3} × | |"));
    }

    /// The ratio is taken within each round, where the two servers ran closest in time.
    fn baseline_row(
        &mut self,
        load: &str,
        measure: &str,
        decimals: usize,
        ours: &Runs,
        baseline: &Runs,
        of: fn(&Run) -> f64,
    ) {
        let ratios = || ours.runs.iter().zip(&baseline.runs).map(|(ours, baseline)| of(ours) / of(baseline));
        let row = format!(
            "| {load} | {measure} | {:.decimals$} | {:.decimals$} | {:.3} × | {:.2} to {:.2} |",
            ours.median(of),
            baseline.median(of),
            median(ratios()),
            ratios().fold(f64::MAX, f64::min),
            ratios().fold(0.0, f64::max),
        );
        // Printed at once too, so that a failure in a later part does not lose the comparison.
        eprintln!("against the baseline: {row}");
        self.baseline_rows.push(row);
    }

    pub fn baseline_markdown(&self) -> Option<String> {
        let head = "| load | measure | Carom | Carom, baseline | ratio | lowest to highest ratio |";
        table(head, "|---|---|--:|--:|--:|--:|", &self.baseline_rows)
    }

    pub fn markdown(&self) -> String {
        let blocks = [
            Some(format!("{}\n", self.notes.join(" "))),
            table("| measure | measured | target | met |", "|---|---|---|---|", &self.targets),
            self.chart.as_ref().map(|chart| format!("![{}]({})\n", chart.description(), chart.file_name())),
            table(
                "| load | server | requests/s | lowest to highest | CPU µs a request | core busy |",
                "|---|---|--:|--:|--:|--:|",
                &self.rates,
            ),
            table(
                "| load | server | CPU µs a click | lowest to highest | clicks a second of CPU |",
                "|---|---|--:|--:|--:|",
                &self.costs,
            ),
            table("| fixed rate | server | p99, ms | p99.9, ms |", "|---|---|--:|--:|", &self.latencies),
        ];
        Vec::from_iter(blocks.into_iter().flatten()).join("\n")
    }

    /// Replaces this part's section of the page, and keeps the rest.
    pub fn write(&self, docs: &Path, part: &str) -> anyhow::Result<()> {
        let (page, begin) = (docs.join("performance.md"), format!("<!-- `make bench` writes `{part}` from here -->"));
        let old = std::fs::read_to_string(&page)?;
        let (before, after) = old
            .split_once(&begin)
            .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)))
            .ok_or_else(|| anyhow::anyhow!("{} lacks the marker {begin}", page.display()))?;
        std::fs::write(&page, format!("{before}{begin}\n\n{}\n{END}{after}", self.markdown()))?;
        self.chart.as_ref().map_or(Ok(()), |chart| chart.draw(docs))
    }
}

fn table(head: &str, align: &str, rows: &[String]) -> Option<String> {
    (!rows.is_empty()).then(|| format!("{head}\n{align}\n{}\n", rows.join("\n")))
}

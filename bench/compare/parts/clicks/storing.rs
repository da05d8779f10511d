//! The writer and Postgres, while the edge and the load generator share their cores.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::{Api, Client};
use crate::load::{Runs, count, median, with_threads};
use crate::machine::Machine;
use crate::report::Report;
use crate::servers::Carom;

const VISITORS: [&str; 2] = ["--visitors", "10000"];
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const ZIPF_ROUNDS: usize = 3;
const PAUSED_SECONDS: f64 = 3.0;

/// The writer's and Postgres's microseconds for each click since `before`, once all the work that the clicks cause is done.
fn cost_us(carom: &Carom, before: [f64; 2], clicks: u64) -> [f64; 2] {
    carom.check_clicks();
    carom.wait_for_folds();
    carom.stack.postgres.sql("VACUUM click_log, click_totals, click_hours, click_days");
    carom.stack.postgres.sql("CHECKPOINT");
    let after = carom.cpu_seconds();
    [0, 1].map(|process| (after[process] - before[process]) * 1e6 / clicks as f64)
}

/// What another user sees during the load.
struct Probe {
    /// Until a click was in the total and in the series of its link's stats.
    shown_seconds: f64,
    list_ms: f64,
    log_megabytes: f64,
}

pub fn uniform(carom: &Carom, machine: &Machine, seconds: f64, report: &mut Report) {
    let (stack, target) = (&carom.stack, &carom.target);
    let args = [&VISITORS[..], &["--mix", "uniform"]].concat();
    let load = |seconds: f64| machine.load(target, &[&args[..], &["--duration", &seconds.to_string()]].concat());
    let (api, path) = (Api::new(stack.writer.address, &stack.admin_key), stack.api.shorten("https://a.example/"));
    let (edge_address, postgres) = (stack.edge.address, &stack.postgres);
    let probe_until = |done: &AtomicBool| {
        let mut probes = Vec::new();
        while !done.load(Ordering::Relaxed) {
            let (clicks, started) = (probes.len() + 1, Instant::now());
            Client::connect(edge_address).get(&path).is(302);
            loop {
                let stats = api.get(&format!("urls{path}/stats")).is(200).json();
                let dated: u64 =
                    stats["series"].as_array().unwrap().iter().filter_map(|point| point["clicks"].as_u64()).sum();
                if stats["clicks"] == clicks && dated == clicks as u64 {
                    break;
                }
                sleep(Duration::from_millis(250));
            }
            let (shown_seconds, listing) = (started.elapsed().as_secs_f64(), Instant::now());
            api.get("urls?limit=100").is(200);
            let list_ms = listing.elapsed().as_secs_f64() * 1e3;
            let log_megabytes = postgres.sql("SELECT pg_total_relation_size('click_log') / 1e6").parse().unwrap();
            probes.push(Probe { shown_seconds, list_ms, log_megabytes });
            sleep(PROBE_INTERVAL.saturating_sub(started.elapsed()));
        }
        probes
    };

    let (cpu_before, clicks_before, dropped_before) =
        (carom.cpu_seconds(), target.redirects.get(), carom.details_dropped());
    let (run, mut probes) = with_threads(1, probe_until, || load(seconds));
    let (probes, ended) = (probes.remove(0), Instant::now());
    target.redirects.update(|redirects| redirects + probes.len() as u64);
    carom.wait_for_folds();
    let drain_seconds = ended.elapsed().as_secs_f64();
    let clicks = target.redirects.get() - clicks_before;
    let [writer_us, postgres_us] = cost_us(carom, cpu_before, clicks);

    let measure = format!("writer and Postgres CPU for a click, uniform for {seconds} s, background work included");
    let measured = format!("{:.1} µs ({writer_us:.1} and {postgres_us:.1})", writer_us + postgres_us);
    report.target(&measure, measured, "≤ 8 µs", writer_us + postgres_us <= 8.0);
    let dropped = carom.details_dropped() - dropped_before;
    report.target(
        "details dropped in that run",
        format!("{dropped} of {}", count(clicks as f64)),
        "none",
        dropped == 0,
    );
    let slowest = |of: fn(&Probe) -> f64| probes.iter().map(of).fold(0.0, f64::max);
    let shown = slowest(|probe| probe.shown_seconds);
    let measure = format!("until a click shows in its link's stats meanwhile, the slowest of {}", probes.len());
    report.target(&measure, format!("{shown:.1} s"), "≤ 3 s", shown <= 3.0);

    let sizes =
        probes.chunks(probes.len().div_ceil(5)).map(|part| format!("{:.0}", part[part.len() - 1].log_megabytes));
    report.notes.push(format!(
        "After each fifth of the uniform run the log took {} MB, and it was folded {drain_seconds:.0} s after the run. A list \
         of 100 links took {:.0} ms at the median, and {:.0} at most.",
        Vec::from_iter(sizes).join(", "),
        median(probes.iter().map(|probe| probe.list_ms)),
        slowest(|probe| probe.list_ms),
    ));
    report.rates("Unpipelined, uniform, whole stack", &[Runs { server: "Carom".into(), runs: vec![run] }]);
}

/// Each round pauses the writer, and then lets it run. The writer has to store the clicks of both halves.
pub fn zipf(carom: &Carom, machine: &Machine, seconds: f64, report: &mut Report) {
    let load =
        |seconds: f64| machine.load(&carom.target, &[&VISITORS[..], &["--duration", &seconds.to_string()]].concat());
    let (cpu_before, clicks_before) = (carom.cpu_seconds(), carom.target.redirects.get());
    let [mut whole, mut paused] =
        ["Carom", "Carom, writer paused"].map(|server| Runs { server: server.into(), runs: Vec::new() });
    for _ in 0..ZIPF_ROUNDS {
        carom.pause_writer();
        paused.runs.push(load(PAUSED_SECONDS.min(seconds)));
        carom.resume_writer();
        whole.runs.push(load(seconds));
    }

    let [writer_us, postgres_us] = cost_us(carom, cpu_before, carom.target.redirects.get() - clicks_before);
    report
        .notes
        .push(format!("A Zipf click cost the writer {writer_us:.1} µs and Postgres {postgres_us:.1}, folds included."));
    report.ratio_of_limited("the whole stack, Zipf, against the rate with the writer paused", &whole, &paused, 0.7);
    report.rates("Unpipelined, Zipf, whole stack", &[whole, paused]);
}

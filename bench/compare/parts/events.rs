//! Sinks: what one costs an edge, how many events a writer passes on, and how soon a webhook hears of a click.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::HumanCount;

use crate::harness::{Api, CAROM, Clickhouse, Kafka, Signal, Value, Webhook, json, wait_for};
use crate::load::{Run, Runs, count, median, with_baseline};
use crate::machine::Machine;
use crate::options::Options;
use crate::report::Report;
use crate::servers::{Carom, Target};

const SINK: &str = "bench";
const WEBHOOK_CLICKS_PER_SECOND: u64 = 1000;

/// The delivery of a backlog of clicks.
struct Drain {
    clicks: u64,
    delivered: u64,
    seconds: f64,
    /// CPU time.
    writer_seconds: f64,
    postgres_seconds: f64,
    edge_seconds: f64,
}

/// Calls the writer directly, so that the edge does nothing but the measured work.
fn api(carom: &Carom) -> Api {
    Api::new(carom.stack.writer.address, &carom.stack.admin_key)
}

fn add_sink(carom: &Carom, kind: &str, url: &str) {
    api(carom).post("sinks", json!({"name": SINK, "kind": kind, "url": url, "events": ["link.clicked"]})).is(201);
    wait_for("the edge to have the sink", || carom.stack.edge.metric("event_sinks") == 1.0);
}

fn remove_sink(carom: &Carom) {
    api(carom).delete(&format!("sinks/{SINK}")).is(204);
    wait_for("the edge to drop the sink", || carom.stack.edge.metric("event_sinks") == 0.0);
}

fn redirects(runs: &[Run]) -> u64 {
    runs.iter().map(|run| run.report["redirects"].as_u64().unwrap()).sum()
}

/// Waits until each of the clicks has been delivered or dropped, and returns how many were delivered.
fn delivered_of(carom: &Carom, clicks: u64) -> u64 {
    let mut status = Value::Null;
    wait_for("the sink's status to account for every click", || {
        status = api(carom).get(&format!("sinks/{SINK}")).is(200).json()["status"].take();
        ["delivered", "dropped", "refused"].iter().map(|name| status[name].as_u64().unwrap()).sum::<u64>() >= clicks
    });
    status["delivered"].as_u64().unwrap()
}

/// Lets the paused writer deliver the edge's spool. It stores no totals or details meanwhile.
fn drain(carom: &Carom, clicks: u64) -> Drain {
    // A core keeps its clicks for up to a quarter of a second.
    sleep(Duration::from_secs(1));
    let edge = &carom.stack.edge;
    let spooled = || edge.metric("event_spool_bytes");
    let (mut left, [writer_before, postgres_before]) = (spooled(), carom.cpu_seconds());
    let edge_before = edge.process.cpu_seconds();

    carom.with_clicks_held(|| {
        let mut started = None;
        while left > 0.0 {
            let before = left;
            wait_for("the sink to take more events", || {
                sleep(Duration::from_millis(50));
                left = spooled();
                left < before
            });
            // Until now, the edge may have been pausing between attempts.
            started.get_or_insert_with(Instant::now);
        }

        let seconds = started.map_or(0.0, |started| started.elapsed().as_secs_f64());
        let ([writer, postgres], edge_after) = (carom.cpu_seconds(), edge.process.cpu_seconds());
        Drain {
            clicks,
            delivered: delivered_of(carom, clicks),
            seconds,
            writer_seconds: writer - writer_before,
            postgres_seconds: postgres - postgres_before,
            edge_seconds: edge_after - edge_before,
        }
    })
}

impl Drain {
    fn us_an_event(&self, seconds: f64) -> f64 {
        seconds * 1e6 / self.delivered as f64
    }

    fn report(&self, sink: &str, report: &mut Report) {
        let rate = self.delivered as f64 / self.writer_seconds;
        let measure = format!("events to {sink} for each second of the writer's CPU time");
        report.target(&measure, count(rate).to_string(), "≥ 150,000", rate >= 150_000.0);
        report.notes.push(format!(
            "Of {} clicks, {} reached {sink}, in {:.1} s on the shared cores; reading their links cost Postgres {:.1} µs an event.",
            HumanCount(self.clicks),
            HumanCount(self.delivered),
            self.seconds,
            self.us_an_event(self.postgres_seconds),
        ));
    }
}

/// Compares an edge that has a Kafka sink with one that has not heard of it, and then delivers that sink's backlog.
fn redirects_and_kafka(carom: &mut Carom, machine: &Machine, options: &Options, report: &mut Report) {
    let kafka = Kafka::start(1);
    let (plain_edge, plain) = carom.refreshed_edge(CAROM.as_ref(), "no sink", &["--cores", &machine.server]);
    let (baseline_edge, baseline) = carom.baseline_edge(options.baseline.as_deref(), machine).unzip();
    carom.refresh();
    let with_sink = Target { name: "a sink that takes every click".into(), ..carom.target.clone() };

    // The other edges are stopped from before the sink is added until the writer is paused.
    let others = || baseline_edge.iter().chain([&plain_edge]);
    others().for_each(|edge| edge.process.signal(Signal::STOP));
    sleep(Duration::from_millis(200));
    add_sink(carom, "kafka", &kafka.url("events"));
    carom.pause_writer();
    others().for_each(|edge| edge.process.signal(Signal::CONT));

    let measure = |targets: &[&Target]| machine.at_top_rate(targets, &[]);
    let (all, baseline_runs) = with_baseline(&[&plain, &with_sink], baseline.as_ref(), measure);
    assert_eq!(plain_edge.metric("event_sinks"), 0.0, "the edge that stands for no sink has heard of one");
    if let Some(baseline_runs) = baseline_runs {
        report.baseline_rates("Unpipelined, Zipf, no sink", &all[0], &baseline_runs);
    }
    report.rates("Unpipelined, Zipf", &all);
    report.ratio("redirects with a sink that takes every click, against no sink", &all[1], &all[0], 0.85);

    let drained = drain(carom, redirects(&all[1].runs));
    report_with_shipping(&all[0], &all[1], drained.us_an_event(drained.edge_seconds), report);
    drained.report("Kafka's mock cluster", report);
    remove_sink(carom);
    carom.retire(baseline_edge.into_iter().chain([plain_edge]));
}

/// While the writer is paused, an edge only spools its events. This adds the cost of sending them.
fn report_with_shipping(plain: &Runs, with_sink: &Runs, shipping_us: f64, report: &mut Report) {
    let rounds = plain.runs.iter().zip(&with_sink.runs);
    let ratio = median(rounds.map(|(plain, with_sink)| plain.cost_us / (with_sink.cost_us + shipping_us)));
    let measure = format!("the same by CPU time, with the {shipping_us:.2} µs that shipping an event costs the edge");
    report.target(&measure, format!("{ratio:.2} ×"), "≥ 0.85 ×", ratio >= 0.85);
}

fn clickhouse(carom: &Carom, machine: &Machine, report: &mut Report) {
    let server = Clickhouse::start();
    carom.wait_for_folds();
    add_sink(carom, "clickhouse", &server.url());
    carom.pause_writer();
    let run = machine.load(&carom.target, &["--duration", &(5.0 * machine.seconds).to_string()]);

    drain(carom, redirects(&[run])).report("ClickHouse", report);
    remove_sink(carom);
    carom.check_clicks();
}

fn webhook(carom: &Carom, machine: &Machine, report: &mut Report) {
    let receiver = Webhook::start();
    carom.wait_for_folds();
    add_sink(carom, "webhook", &receiver.url());
    let (rate, seconds) = (WEBHOOK_CLICKS_PER_SECOND.to_string(), (10.0 * machine.seconds).to_string());
    let run = machine.load(&carom.target, &["--rate", &rate, "--duration", &seconds]);
    let clicks = redirects(&[run]);
    delivered_of(carom, clicks);
    remove_sink(carom);

    let (mut ids, mut delays) = (HashSet::new(), Vec::new());
    for delivery in receiver.deliveries() {
        for event in delivery.events.iter().filter(|event| ids.insert(event["id"].to_string())) {
            let clicked_at: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
            delays.push(delivery.received_at.duration_since(clicked_at).as_secs_f64());
        }
    }
    delays.sort_by(f64::total_cmp);

    let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
    let measure = format!("from click to webhook at {} clicks a second, p99", HumanCount(WEBHOOK_CLICKS_PER_SECOND));
    let measured = format!("{p99:.2} s (median {p50:.2} s; {} of {clicks} arrived)", delays.len());
    report.target(&measure, measured, "under 2 s", p99 < 2.0 && delays.len() as u64 >= clicks);
}

pub fn measure(carom: &mut Carom, machine: &Machine, options: &Options, report: &mut Report) {
    redirects_and_kafka(carom, machine, options, report);
    clickhouse(carom, machine, report);
    webhook(carom, machine, report);
}

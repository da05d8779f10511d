//! Single durable creates on 64 connections, through an edge that follows the feed.

use std::path::Path;

use crate::database;
use crate::harness::{Api, CAROM, Edge, LOADGEN, Postgres, Value, Webhook, Writer, command, json, run, scratch};

#[derive(Clone, Copy)]
struct Run {
    per_second: f64,
    p99_ms: f64,
}

/// Every run has a new database. With a `webhook`, each create is also an event for it.
fn run_once(binary: &Path, postgres: Postgres, webhook: Option<Webhook>, seconds: u64) -> Run {
    let url = postgres.url();
    let key = |role| run(&mut command(binary, &["keys", "create", "--role", role, "--database-url", &url])).success();
    let (admin_key, edge_key) = (key("admin"), key("edge"));
    let writer = Writer::start_binary(binary, &url, &[]);
    let edge = Edge::launch_with(command(binary, &[]), scratch(), &[writer.address], &edge_key, &[]).ready();
    if let Some(webhook) = &webhook {
        webhook.add_sink(&Api::new(writer.address, &admin_key), "bench", json!({"events": ["link.created"]}));
    }
    rustix::fs::sync();

    let mut load = command(LOADGEN, &["--json", "--cores", "0", "--creates", "1", "--connections", "64"]);
    load.args(["--warm-up", "1s", "--duration", &format!("{seconds}s"), "--url", &format!("http://{}", edge.address)]);
    let report: Value = run(load.env("CAROM_KEY", admin_key)).success().parse().unwrap();
    if let Some(webhook) = webhook {
        println!(
            "  the webhook had {} events when {} creates had been timed",
            webhook.events().len(),
            report["creates"]
        );
    }
    Run { per_second: report["rate"].as_f64().unwrap(), p99_ms: report["latency_us"]["p99"].as_f64().unwrap() / 1e3 }
}

/// Prints the runs, and returns the median rate and the median p99.
fn summarise(name: &str, runs: &[Run]) -> Run {
    let median = |value: fn(&Run) -> f64| {
        let mut values = Vec::from_iter(runs.iter().map(value));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let summary = Run { per_second: median(|run| run.per_second), p99_ms: median(|run| run.p99_ms) };
    let each = Vec::from_iter(runs.iter().map(|run| format!("{:.0}", run.per_second))).join(", ");
    println!("creates, {name}: {:.0}/s ({each}), p99 {:.1} ms", summary.per_second, summary.p99_ms);
    summary
}

pub fn measure(baseline: Option<&Path>, rounds: usize, seconds: u64) {
    let [mut of_baseline, mut on_postgres, mut with_sink, mut on_citus] = [const { Vec::new() }; 4];
    for _ in 0..rounds {
        of_baseline.extend(baseline.map(|binary| run_once(binary, database::one_postgres(), None, seconds)));
        on_postgres.push(run_once(Path::new(CAROM), database::one_postgres(), None, seconds));
        with_sink.push(run_once(Path::new(CAROM), database::one_postgres(), Some(Webhook::start()), seconds));
        on_citus.push(run_once(Path::new(CAROM), database::citus(), None, seconds));
    }

    let postgres = summarise("one Postgres", &on_postgres);
    if baseline.is_some() {
        let ratio = postgres.per_second / summarise("one Postgres, the baseline", &of_baseline).per_second;
        println!("  this build has {ratio:.2} times the baseline's rate (target: no loss, and toward 20,000/s)");
    }
    let ratio = summarise("one Postgres, with a sink for link events", &with_sink).per_second / postgres.per_second;
    println!("  the sink leaves {ratio:.2} times the rate");
    let ratio = summarise("Citus", &on_citus).per_second / postgres.per_second;
    println!("  Citus has {ratio:.2} times the rate of one Postgres (target: 0.4 or more, with p99 under 100 ms)");
}

//! `make bench-bulk`: edits, deletes and restores 100,000 links with a user's key, while another owner creates links.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use clap::Parser;

use harness::{Api, Postgres, Stack, Value, json};

const TIME_MAX: Duration = Duration::from_secs(60);
const P99_MAX: Duration = Duration::from_millis(100);
/// A create is sent this often, whether or not the earlier ones have been answered.
const CREATE_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const IMPORT_LINES: usize = 5000;

/// Times bulk jobs, and the creates that run beside them. It fails if either is too slow.
#[derive(Parser)]
struct Options {
    /// How many links each job changes
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    links: usize,

    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Runs `work` while links are created, and prints a row of the table. Says whether the targets were met.
fn measure(name: &str, creator: &Api, work: impl FnOnce() -> u64) -> bool {
    let (started, is_over) = (Instant::now(), AtomicBool::new(false));
    let (changed, took, creates) = scope(|scope| {
        let sender = scope.spawn(|| {
            let mut creates = Vec::new();
            for number in (0..).take_while(|&number| number == 0 || !is_over.load(Ordering::Relaxed)) {
                let due = started + CREATE_INTERVAL * number;
                sleep(due.saturating_duration_since(Instant::now()));
                creates.push(scope.spawn(move || {
                    let status =
                        creator.post("urls", json!({"long_url": format!("https://shop.example/{number}")})).status;
                    (due.elapsed(), status == 201)
                }));
            }
            Vec::from_iter(creates.into_iter().map(|create| create.join().unwrap()))
        });
        // A panic must not leave the sender running, or the scope would never end.
        let changed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let took = started.elapsed();
        is_over.store(true, Ordering::Relaxed);
        (changed.expect("the job failed"), took, sender.join().unwrap())
    });

    let failures = creates.iter().filter(|(_, succeeded)| !succeeded).count();
    let mut latencies = Vec::from_iter(creates.iter().map(|(latency, _)| *latency));
    latencies.sort();
    let [p50, p99, most] = [50, 99, 100].map(|percent| latencies[(latencies.len() * percent).div_ceil(100) - 1]);
    let is_met = failures == 0 && took < TIME_MAX && p99 < P99_MAX;
    println!(
        "| {name} | {changed} | {:.1} | {} | {} | {} | {} | {failures} | {} |",
        took.as_secs_f64(),
        creates.len(),
        p50.as_millis(),
        p99.as_millis(),
        most.as_millis(),
        if is_met { "yes" } else { "**no**" },
    );
    is_met
}

/// Returns once the job has changed all of its `links`.
fn run_job(owner: &Api, action: &str, request: Value, links: usize) -> u64 {
    let mut job = owner.post(&format!("bulk/{action}?wait=0"), request).is(202).json();
    while job["state"] == "running" {
        sleep(POLL_INTERVAL);
        job = owner.get(&format!("bulk/jobs/{}", job["id"])).is(200).json();
    }
    assert!(job["changed"] == links, "{job}");
    links as u64
}

fn main() -> ExitCode {
    let Options { links, .. } = Options::parse();
    let mut postgres = Postgres::create();
    postgres.restart(&["shared_buffers=128MB", "max_wal_size=4GB", "jit=off"]);
    let stack = Stack::with_postgres(postgres, &["--user-rate", "1000000"], &[]);
    let (owner, creator) = (stack.user("owner"), stack.user("creator"));

    for first in (0..links).step_by(IMPORT_LINES) {
        let line = |number| {
            let long_url = format!("https://old.example/products/{number}?utm_source=newsletter&utm_campaign=autumn");
            let (code, title) = (format!("link{number}"), format!("Product {number}"));
            json!({"short_code": code, "long_url": long_url, "title": title, "tags": ["autumn"], "owner": "owner"})
        };
        let lines = (first..links.min(first + IMPORT_LINES)).map(|number| line(number).to_string());
        stack.api.call("POST", "import", Vec::from_iter(lines).join("\n")).is(200);
    }
    stack.postgres.sql("ANALYZE");
    stack.edge.catch_up();
    rustix::fs::sync();

    println!(
        "| job | links changed | time, s | creates | their p50, ms | p99, ms | slowest, ms | failures | met |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|---|"
    );
    measure("none", &creator, || {
        sleep(IDLE_TIME);
        0
    });
    let set = json!({"destination_host": "new.example", "add_tags": ["moved"]});
    let mut all_met = true;
    for (action, request) in [
        ("edit", json!({"filter": {"destination_host": "old.example"}, "set": set})),
        ("delete", json!({"filter": {"tag": "moved"}})),
        ("restore", json!({"filter": {"tag": "moved"}})),
    ] {
        all_met &= measure(action, &creator, || run_job(&owner, action, request, links));
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

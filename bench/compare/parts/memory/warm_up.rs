//! Bringing a new edge to the state that it would have in service.

use std::time::{Duration, Instant};

use crate::harness::Edge;
use crate::load::count;
use crate::machine::Machine;
use crate::servers::{Carom, Target};

const SELF_WARMING_TIMEOUT: Duration = Duration::from_secs(900);

/// What sizes and times for ten million links are multiplied by.
pub fn scale(carom: &Carom) -> f64 {
    carom.count as f64 / 10e6
}

/// Waits until the edge has filled itself, which is when `gauge` is 0. Returns the seconds that this took.
pub fn wait_until_warm(carom: &Carom, edge: &Edge, gauge: &str) -> f64 {
    let started = Instant::now();
    carom.warm_up(edge);
    while edge.metric(gauge) != 0.0 {
        assert!(started.elapsed() < SELF_WARMING_TIMEOUT, "the edge is still warming itself");
        std::thread::sleep(Duration::from_millis(250));
    }
    started.elapsed().as_secs_f64()
}

/// Sends Zipf load for `seconds`, scaled. Returns how much that was, in words.
pub fn send_load(carom: &Carom, target: &Target, machine: &Machine, seconds: f64) -> String {
    let seconds = (seconds * scale(carom)).max(3.0).round();
    let run = machine.load(target, &["--duration", &seconds.to_string()]);
    format!("{} Zipf requests in {seconds} s", count(run.rate * seconds))
}

//! An edge with `--table-bytes-max`, which fetches from the writer the links that it does not hold.

use std::cell::RefCell;

use super::warm_up;
use crate::database::{Link, write_links, zipf_share};
use crate::footprint::{peak_disk_bytes, peak_memory_bytes, table_bytes};
use crate::harness::Edge;
use crate::load::{count, take_turns};
use crate::machine::Machine;
use crate::report::{Report, links};
use crate::servers::{Carom, Target};

/// The limit for ten million links.
const LIMIT_BYTES: f64 = 400e6;
/// The limit when two numbers of links are compared. Both tables must be larger.
const FOOTPRINT_LIMIT_BYTES: f64 = 40e6;
const LIMIT_BYTES_MIN: f64 = 1_048_576.0;
const WARM_UP_SECONDS: f64 = 30.0;
const FETCH_RATE: f64 = 5000.0;
const FETCHES: &str = "fetches_total{source=\"writer\"}";

/// A new bounded edge that has warmed itself from the click totals.
struct Bounded {
    edge: Edge,
    target: Target,
    warming_seconds: f64,
}

impl Bounded {
    fn start(carom: &Carom, limit_bytes: f64, machine: &Machine) -> Self {
        let args = ["--cores", &machine.server, "--table-bytes-max", &format!("{limit_bytes:.0}")];
        let (edge, target) = carom.edge("Carom, bounded", &args);
        let warming_seconds = warm_up::wait_until_warm(carom, &edge, "table_warming");
        Self { edge, target, warming_seconds }
    }

    /// Returns the share of the redirects during `work` that waited for the writer.
    fn share_fetched<T>(&self, work: impl FnOnce() -> T) -> (T, f64) {
        let counts = || [FETCHES, "link_hits_total"].map(|name| self.edge.metric(name));
        let [fetches_before, hits_before] = counts();
        let result = work();
        let [fetches, hits] = counts();
        (result, (fetches - fetches_before) / (fetches - fetches_before + hits - hits_before))
    }
}

fn scaled(limit_bytes: f64, large: &Carom) -> f64 {
    (limit_bytes * warm_up::scale(large)).max(LIMIT_BYTES_MIN)
}

pub fn measure(carom: &mut Carom, unclicked: &[Link], machine: &Machine, report: &mut Report) {
    let limit_bytes = scaled(LIMIT_BYTES, carom);
    let setting = format!("a bounded edge of {:.0} MB", limit_bytes / 1e6);
    let bounded = Bounded::start(carom, limit_bytes, machine);
    let (load, warm_up_disk) = carom.with_clicks_held(|| {
        peak_disk_bytes(&bounded.edge, || warm_up::send_load(carom, &bounded.target, machine, WARM_UP_SECONDS))
    });
    report.notes.push(format!(
        "The bounded edge warmed itself for {:.0} s from the click totals, and then had {load}.",
        bounded.warming_seconds
    ));

    // The writer and Postgres need the generator's core, so the generator does not spin.
    carom.refresh();
    let ((all, share_fetched), disk) = carom.with_clicks_held(|| {
        let run = |target: &Target| machine.load_by_cpu(target, machine.seconds, &[]);
        let rounds = || take_turns(&setting, &[&bounded.target, &carom.target], machine.runs, run);
        peak_disk_bytes(&bounded.edge, || bounded.share_fetched(rounds))
    });
    report.costs(&format!("Unpipelined, Zipf, {setting}"), &all);
    report.cost_ratio(&format!("{setting}, against all in memory, by the edge's CPU"), &all[0], &all[1], 0.5);

    let links_that_fit = limit_bytes / table_bytes(&carom.stack.edge) * carom.count as f64;
    let (hits, best) = ((1.0 - share_fetched) * 100.0, zipf_share(links_that_fit as usize, carom.count) * 100.0);
    let target = format!("within 3 points of the best possible, {best:.1}%");
    report.target("its hit ratio", format!("{hits:.1}%"), &target, hits >= best - 3.0);

    carom.refresh();
    let ((), fetching_disk) = carom
        .with_clicks_held(|| peak_disk_bytes(&bounded.edge, || fetched_links(&bounded, unclicked, machine, report)));
    let times = warm_up_disk.max(disk).max(fetching_disk) / limit_bytes;
    report.target("its disk, at the most", format!("{times:.2} × the limit"), "≤ 1.25 ×", times <= 1.25);
    carom.retire([bounded.edge]);
}

/// Each run follows, once each, other links that had no clicks in the totals.
fn fetched_links(bounded: &Bounded, unclicked: &[Link], machine: &Machine, report: &mut Report) {
    let rounds = machine.runs.div_ceil(2);
    let links_per_run = ((FETCH_RATE * machine.fixed_rate_seconds()) as usize).min(unclicked.len() / rounds);
    let batches = RefCell::new(unclicked.chunks(links_per_run));
    let target = Target { links: bounded.edge.dir.path().join("unclicked"), ..bounded.target.clone() };
    // The warm-up has left the edge with a few of them, so a tenth more are requested.
    let rate = (FETCH_RATE * 1.1).to_string();
    let run = |target: &Target| {
        write_links(&target.links, batches.borrow_mut().next().unwrap().iter().copied());
        machine.load(target, &["--mix", "each", "--rate", &rate, "--warm-up", "0.2", "--duration", "60"])
    };
    let (all, share_fetched) = bounded.share_fetched(|| take_turns("fetched links", &[&target], rounds, run));

    let (p99, fetch_rate) = (all[0].median(|run| run.p99_ms), all[0].rate() * share_fetched);
    report.latencies(&format!("links that a bounded edge must fetch, {}/s", count(fetch_rate)), &all);
    report.target(
        "p99 of a fetched link, at 5,000 fetches a second",
        format!("{p99:.1} ms, at {} fetches/s", count(fetch_rate)),
        "under 20 ms",
        p99 < 20.0 && fetch_rate >= FETCH_RATE * 0.95,
    );
}

/// Memory and disk under uniform load, which keeps the edge fetching and evicting.
pub fn footprint(small: &Carom, large: &Carom, machine: &Machine, report: &mut Report) {
    let limit_bytes = scaled(FOOTPRINT_LIMIT_BYTES, large);
    let [(small_memory, small_disk), (large_memory, large_disk)] = [small, large].map(|carom| {
        let Bounded { edge, target, .. } = Bounded::start(carom, limit_bytes, machine);
        let args = ["--mix", "uniform", "--duration", &(10.0 * machine.seconds).to_string()];
        let (_, disk) = carom.with_clicks_held(|| peak_disk_bytes(&edge, || machine.load(&target, &args)));
        let memory = peak_memory_bytes(&edge);
        carom.retire([edge]);
        (memory, disk)
    });

    let [few, many] = [small.count, large.count].map(links);
    let both =
        |small: f64, large: f64| format!("{:.1} MB at {few} links, {:.1} MB at {many}", small / 1e6, large / 1e6);
    let setting = format!("a bounded edge of {:.0} MB under uniform load", limit_bytes / 1e6);
    report.target(
        &format!("the peak memory of {setting}"),
        both(small_memory, large_memory),
        "the same, within 10%",
        large_memory <= small_memory * 1.1,
    );
    report.target(
        "its peak disk",
        both(small_disk, large_disk),
        "the same, within 10%; ≤ 1.25 × the limit",
        large_disk <= small_disk * 1.1 && small_disk.max(large_disk) <= limit_bytes * 1.25,
    );
}

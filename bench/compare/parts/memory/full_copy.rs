//! An edge that has every link, in a cgroup with a third of the memory that they take.

use super::warm_up;
use crate::database::{most_popular, write_links};
use crate::footprint::{MemoryLimit, table_bytes};
use crate::harness::Edge;
use crate::load::count;
use crate::machine::Machine;
use crate::report::Report;
use crate::servers::{Carom, Target};

/// The limit is this much for ten million links.
const LIMIT_MIB: f64 = 512.0;
/// The part of the limit that does not scale with the links, which is for the edge's own heap.
const FIXED_MIB: f64 = 80.0;
const WARM_UP_SECONDS: f64 = 60.0;
const DISK_READS: &str = "fetches_total{source=\"disk\"}";

pub fn measure(carom: &mut Carom, machine: &Machine, report: &mut Report) {
    let limit_mib = (FIXED_MIB + (LIMIT_MIB - FIXED_MIB) * warm_up::scale(carom)).round() as u64;
    let setting = format!("a full copy of {:.0} MB in {limit_mib} MiB", table_bytes(&carom.stack.edge) / 1e6);
    let limit = match MemoryLimit::new(limit_mib << 20) {
        Ok(limit) => limit,
        Err(error) => {
            return report.target(&setting, format!("not measured: cannot make a cgroup: {error}"), "≥ 0.45 ×", false);
        }
    };

    let mut edge = carom.copied_edge(&["--cores", &machine.server]);
    limit.confine(&mut edge);
    carom.pause_writer();
    let target = carom.target_of(&format!("Carom in {limit_mib} MiB"), &edge);
    let seconds = warm_up::wait_until_warm(carom, &edge, "record_cache_warming");
    let load = warm_up::send_load(carom, &target, machine, WARM_UP_SECONDS);

    carom.refresh();
    let reads_before = edge.metric(DISK_READS);
    let all = machine.at_top_rate(&[&target, &carom.target], &[]);
    let requests: f64 = all[0].runs.iter().map(|run| run.report["redirects"].as_f64().unwrap()).sum();
    report.notes.push(format!(
        "The full copy warmed itself for {seconds:.0} s and then had {load}; after that, {:.1}% of requests waited for \
         the disk.",
        (edge.metric(DISK_READS) - reads_before) / requests * 100.0
    ));
    report.rates(&format!("Unpipelined, Zipf, {setting}"), &all);
    report.ratio_of_limited(&format!("{setting}, against all in memory"), &all[0], &all[1], 0.45);

    popular_links(carom, (&edge, &target), all[0].rate() / 2.0, machine, report);
    let uniform = machine.alternate(&[&target], machine.runs.min(3), &["--mix", "uniform"]);
    report.rates(&format!("Unpipelined, uniform, {setting}"), &uniform);

    carom.refresh();
    carom.retire([edge]);
}

/// A second generator sends a tenth of `rate`, to the most popular hundredth of the links, and is the one that is timed.
fn popular_links(carom: &Carom, (edge, target): (&Edge, &Target), rate: f64, machine: &Machine, report: &mut Report) {
    let popular = Target { links: edge.dir.path().join("popular"), ..target.clone() };
    write_links(&popular.links, most_popular(carom.count / 100));

    let (all, rest) = machine.during((edge, target), &["--rate", &format!("{:.0}", rate * 0.9)], 1000, || {
        machine.at_rate(&[&popular], machine.runs.div_ceil(2), rate * 0.1, &["--connections", "64"])
    });
    report.latencies(&format!("popular links, among {}/s to that full copy", count(rate)), &all);

    let (p99, sent) = (all[0].median(|run| run.p99_ms), rest.rate + all[0].rate());
    let measured = format!("{p99:.2} ms, at {}/s", count(sent));
    report.target(
        "p99 of popular links meanwhile, at half that rate",
        measured,
        "under 5 ms",
        p99 < 5.0 && sent > rate * 0.95,
    );
}

//! Ten times as many links, all in memory.

use crate::footprint;
use crate::load::count;
use crate::machine::Machine;
use crate::report::{Report, links};
use crate::servers::{Carom, Target, first_path};

pub fn measure(small: &mut Carom, large: &mut Carom, machine: &Machine, report: &mut Report) {
    let [few, many] = [small.count, large.count].map(links);
    for carom in [&mut *large, &mut *small] {
        carom.pause_writer();
        carom.refresh();
    }
    let named = Target { name: format!("Carom, {many} links"), ..large.target.clone() };
    let all = machine.at_top_rate(&[&named, &small.target], &["--mix", "uniform"]);
    report.rates("Unpipelined, uniform, by table size", &all);
    report.ratio(&format!("{many} links against {few}, uniform"), &all[0], &all[1], 0.85);

    let [small_size, large_size] =
        [&*small, &*large].map(|carom| footprint::table_bytes(&carom.stack.edge) / carom.count as f64 - 100.0);
    let sizes = format!("destination + {small_size:.0} bytes at {few} links, + {large_size:.0} at {many}");
    report.target("table size for each link", sizes, "≤ destination + 64", small_size.max(large_size) <= 64.0);

    let sync_rate = large.count as f64 / large.sync_seconds;
    let measure = format!("a new edge's first sync, {many} links");
    report.target(&measure, format!("{} links/s", count(sync_rate)), "≥ 200,000", sync_rate >= 200_000.0);

    large.refresh();
    let restart = footprint::restart_seconds(&mut large.stack.edge, machine.runs, |edge| {
        edge.connect().request("HEAD", &first_path(), "", "").is(302);
    });
    let measure = format!("restart to first redirect, {many} links");
    report.target(&measure, format!("{restart:.3} s"), "under 0.2 s", restart < 0.2);

    let [small_heap, large_heap] = [small, large].map(|carom| {
        carom.refresh();
        machine.load(&carom.target, &["--mix", "uniform"]);
        footprint::heap_bytes(&carom.stack.edge) / 1e6
    });
    let heaps = format!("{small_heap:.0} MB at {few} links, {large_heap:.0} MB at {many}");
    let is_met = large_heap < small_heap * 1.25;
    report.target("the edge's heap under uniform load", heaps, "does not grow with links", is_met);
}

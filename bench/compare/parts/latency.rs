//! Plain HTTP, at a fixed rate.

use crate::chart::Chart;
use crate::load::{Run, count, with_baseline};
use crate::machine::Machine;
use crate::options::Options;
use crate::peers::{Peer, Peers};
use crate::report::Report;
use crate::servers::Carom;

/// 70% of nginx's top rate.
pub fn fixed_rate(nginx: &Peer, machine: &Machine) -> f64 {
    machine.at_top_rate(&[&nginx.target], &[])[0].rate() * 0.7
}

pub fn measure(carom: &mut Carom, machine: &Machine, options: &Options, report: &mut Report) {
    let peers = Peers::plain(carom, machine);
    let (floor, nginx, haproxy) = (peers.floor(), peers.system_nginx(), peers.haproxy());
    carom.pause_writer();
    machine.alternate(&[&floor.target, &nginx.target, &haproxy.target], 1, &[]);
    let rate = fixed_rate(&nginx, machine);

    carom.refresh();
    let (baseline_edge, baseline) = carom.baseline_edge(options.baseline.as_deref(), machine).unzip();
    carom.pause_writer();
    let targets = [&carom.target, &nginx.target, &haproxy.target, &floor.target];
    let (all, baseline_runs) =
        with_baseline(&targets, baseline.as_ref(), |targets| machine.at_rate(targets, machine.runs, rate, &["--spin"]));
    if let Some(baseline_runs) = baseline_runs {
        report.baseline_latencies(&format!("{}/s", count(rate)), &all[0], &baseline_runs);
    }

    let one_round_at = |rate: f64| machine.at_rate(&targets, 1, rate, &["--spin"]);
    let points = [0.3, 1.0, 1.3, 1.8, 2.4]
        .map(|times| (rate * times, if times == 1.0 { all.clone() } else { one_round_at(rate * times) }));
    report.chart = Some(Chart::Latency(points.into()));
    report.latencies(&format!("{}/s, 70% of nginx's top rate", count(rate)), &all);
    for (name, of) in [("p99", (|run| run.p99_ms) as fn(&Run) -> f64), ("p99.9", |run| run.p99_9_ms)] {
        let (ours, theirs) = (all[0].median(of), all[1].median(of));
        report.target(
            &format!("{name} at 70% of nginx's top rate"),
            format!("{ours:.2} ms"),
            &format!("below nginx's {theirs:.2} ms"),
            ours < theirs,
        );
    }

    carom.refresh();
    carom.retire(baseline_edge);
}

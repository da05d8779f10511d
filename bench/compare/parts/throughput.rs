//! Plain HTTP, as fast as each server can go.

use crate::chart::Chart;
use crate::load::with_baseline;
use crate::machine::Machine;
use crate::options::Options;
use crate::peers::Peers;
use crate::report::Report;
use crate::servers::Carom;

pub fn measure(carom: &mut Carom, machine: &Machine, options: &Options, report: &mut Report) {
    let peers = Peers::plain(carom, machine);
    let (floor, nginx, haproxy) = (peers.floor(), peers.system_nginx(), peers.haproxy());
    machine.alternate(&[&carom.target, &floor.target, &nginx.target, &haproxy.target], 1, &[]);
    carom.refresh();

    let (baseline_edge, baseline) = carom.baseline_edge(options.baseline.as_deref(), machine).unzip();
    let (epoll_edge, epoll) = carom.edge("Carom on epoll", &["--cores", &machine.server, "--io", "epoll"]);
    let (totals_edge, totals) = carom.edge("Carom, totals only", &["--cores", &machine.server, "--totals-only"]);
    carom.pause_writer();

    let mut bars = Vec::new();
    let loads: [(&str, &[&str]); 4] = [
        ("Unpipelined, Zipf", &[]),
        ("Unpipelined, uniform", &["--mix", "uniform"]),
        ("Pipelined 16 deep, Zipf", &["--pipeline", "16"]),
        ("A connection each, on a quarter of a core", &["--reconnect", "1"]),
    ];
    let [zipf, uniform, pipelined, reconnecting] = loads.map(|(load, args)| {
        let targets = [&carom.target, &floor.target, &nginx.target, &haproxy.target, &epoll, &totals];
        // The headline load has the closest comparisons, so it gets the most rounds.
        let (servers, rounds) = if args.is_empty() { (6, 3 * machine.runs) } else { (4, machine.runs) };
        let (all, baseline_runs) = with_baseline(&targets[..servers], baseline.as_ref(), |targets| {
            machine.alternate(targets, rounds, &[args, &["--spin"]].concat())
        });
        if let Some(baseline_runs) = baseline_runs {
            report.baseline_rates(load, &all[0], &baseline_runs);
        }
        report.rates(load, &all);
        bars.push((load, all[..4].to_vec()));
        all
    });
    report.chart = Some(Chart::Throughput(bars));

    let faster_peer = &zipf[if zipf[2].rate() > zipf[3].rate() { 2 } else { 3 }];
    report.ratio("unpipelined, Zipf, against the floor", &zipf[0], &zipf[1], 0.85);
    report.ratio(
        &format!("unpipelined, Zipf, against the faster peer ({})", faster_peer.server),
        &zipf[0],
        faster_peer,
        1.8,
    );
    report.ratio("unpipelined, Zipf, against totals only", &zipf[0], &zipf[5], 0.93);
    report.ratio("unpipelined, uniform, against the floor", &uniform[0], &uniform[1], 0.9);
    report.ratio("pipelined 16 deep, Zipf, against the floor", &pipelined[0], &pipelined[1], 0.65);
    report.ratio("a connection for each request, against nginx", &reconnecting[0], &reconnecting[2], 1.0);

    carom.refresh();
    carom.retire([epoll_edge, totals_edge].into_iter().chain(baseline_edge));
}

//! HTTPS. A handshake costs the client as much as the server, so servers are compared by their CPU time for a click.

mod domains;
mod flood;
mod run;

use std::fs;
use std::path::Path;

use crate::footprint;
use crate::harness::{CAROM, Ca, Edge, address, command, system_binary};
use crate::load::{Runs, take_turns, with_baseline};
use crate::machine::Machine;
use crate::options::{Options, Row};
use crate::peers::{CADDY_LINKS, Peer, Peers, Tls};
use crate::report::Report;
use crate::servers::{Carom, HOST, Target};
use run::{FULL, Handshakes, Load, MLKEM, X25519};

/// After this many rounds, only the fastest peer goes on.
const ROUNDS_FOR_EVERY_PEER: usize = 2;

struct Comparison {
    row: Row,
    name: &'static str,
    load: Load,
    /// The targets for Carom's speed, as a multiple of the fastest peer's and of the floor's.
    least_against_peer: f64,
    least_against_floor: Option<f64>,
}

const COMPARISONS: [Comparison; 4] = [
    Comparison {
        row: Row::Full,
        name: "a full X25519 handshake for each click",
        load: FULL,
        least_against_peer: 1.6,
        least_against_floor: Some(0.9),
    },
    Comparison {
        row: Row::Mlkem,
        name: "a full X25519MLKEM768 handshake for each click",
        load: Load { handshakes: Handshakes::Full, group: MLKEM },
        least_against_peer: 1.5,
        least_against_floor: None,
    },
    Comparison {
        row: Row::Resumed,
        name: "a resumed X25519 handshake for each click",
        load: Load { handshakes: Handshakes::Resumed, group: X25519 },
        least_against_peer: 1.5,
        least_against_floor: None,
    },
    Comparison {
        row: Row::KeptAlive,
        name: "kept-alive connections",
        load: Load { handshakes: Handshakes::KeptAlive, group: X25519 },
        least_against_peer: 1.5,
        least_against_floor: None,
    },
];

struct Contenders<'a> {
    carom: &'a Target,
    baseline: Option<Target>,
    floor: Peer,
    peers: Vec<Peer>,
}

pub fn measure(carom: &Carom, machine: &Machine, options: &Options, report: &mut Report) {
    let ca = Ca::new();
    let file = ca.issue(&[HOST]);
    let tls = Tls { ca: ca.root.clone(), pem: format!("{}.pem", file.cert) };
    fs::write(&tls.pem, [&file.cert, &file.key].map(|path| fs::read(path).unwrap()).concat()).unwrap();

    let start_edge = |binary: &Path, name| {
        let address = address();
        let listen = ["--cores", &machine.server, "--tls-listen", &address.to_string()];
        let (edge, target) = carom.refreshed_edge(binary, name, &[listen, file.args()].concat());
        (edge, target.over_tls(address, &ca.root), address)
    };
    let (edge, target, tls_address) = start_edge(Path::new(CAROM), "Carom");
    let baseline = options.baseline.as_deref().filter(|binary| has_tls(binary));
    let (baseline_edge, baseline) =
        baseline.map(|binary| start_edge(binary, "Carom, baseline")).map(|(edge, target, _)| (edge, target)).unzip();
    carom.pause_writer();

    // This comes first, while the edge has no freed memory to use again.
    if options.wants(Row::Idle) {
        idle(&edge, &target, machine, report);
    }
    if COMPARISONS.iter().any(|comparison| options.wants(comparison.row)) {
        let starter = Peers { carom, machine, tls: Some(&tls) };
        let peers = if options.no_peers { Vec::new() } else { start_peers(&starter, options, report) };
        let contenders = Contenders { carom: &target, baseline, floor: starter.floor(), peers };
        for comparison in COMPARISONS.iter().filter(|comparison| options.wants(comparison.row)) {
            contenders.compare(comparison, machine, report);
        }
    }
    if options.wants(Row::Flood) {
        flood::measure(&target, tls_address, &ca, machine, report);
    }
    if options.wants(Row::Domains) || options.wants(Row::AcmeDomains) {
        domains::measure(&target, &ca, machine, options, report);
    }
    carom.retire([edge].into_iter().chain(baseline_edge));
}

fn has_tls(binary: &Path) -> bool {
    crate::harness::run(&mut command(binary, &["edge", "--help"])).success().contains("--tls-listen")
}

fn start_peers(starter: &Peers, options: &Options, report: &mut Report) -> Vec<Peer> {
    let mut peers = vec![starter.system_nginx()];
    peers.extend(options.nginx.iter().map(|binary| starter.nginx(binary)));
    peers.extend([starter.haproxy(), starter.caddy(&system_binary("caddy"))]);
    peers.extend(options.caddy.iter().map(|binary| starter.caddy(binary)));
    report.notes.push(format!("Caddy has only {CADDY_LINKS} links, which favours it."));
    peers
}

impl Contenders<'_> {
    fn compare(&self, comparison: &Comparison, machine: &Machine, report: &mut Report) {
        let Comparison { name, load, .. } = *comparison;
        let measure = |peers: &[&Target], rounds| {
            with_baseline(&[&[self.carom, &self.floor.target], peers].concat(), self.baseline.as_ref(), |targets| {
                take_turns(name, targets, rounds, |target| load.run(machine, target))
            })
        };
        let peers = self.peers.iter().filter(|peer| peer.has_mlkem || load.group != MLKEM);
        let peers: Vec<&Target> = peers.map(|peer| &peer.target).collect();

        // Carom and the floor are at places 0 and 1, and the peers follow.
        let (mut all, mut baseline) = measure(&peers, machine.runs.min(ROUNDS_FOR_EVERY_PEER));
        let fastest = (2..all.len()).min_by(|&one, &other| all[one].cost_us().total_cmp(&all[other].cost_us()));
        if machine.runs > ROUNDS_FOR_EVERY_PEER {
            let peer = fastest.map(|place| peers[place - 2]);
            let (more, more_baseline) = measure(peer.as_slice(), machine.runs - ROUNDS_FOR_EVERY_PEER);
            for (place, more) in [0, 1].into_iter().chain(fastest).zip(more) {
                all[place].runs.extend(more.runs);
            }
            if let (Some(baseline), Some(Runs { runs, .. })) = (&mut baseline, more_baseline) {
                baseline.runs.extend(runs);
            }
        }

        report.costs(name, &all);
        if let Some(baseline) = &baseline {
            report.baseline_rates(name, &all[0], baseline);
        }
        match fastest.map(|place| &all[place]) {
            Some(peer) => {
                let measure = format!("{name}, against the fastest peer ({})", peer.server);
                report.cost_ratio(&measure, &all[0], peer, comparison.least_against_peer);
            }
            None => report.notes.push(format!("No peer was measured with {name}.")),
        }
        if let Some(least) = comparison.least_against_floor {
            report.cost_ratio(&format!("{name}, against the TLS floor"), &all[0], &all[1], least);
        }
    }
}

fn idle(edge: &Edge, target: &Target, machine: &Machine, report: &mut Report) {
    const CONNECTIONS: usize = 10_000;
    let before = footprint::heap_bytes(edge);
    let args = ["--idle", "--mix", "one", "--connections", &CONNECTIONS.to_string()];
    let (after, _) = machine.during((edge, target), &args, CONNECTIONS, || footprint::heap_bytes(edge));

    let kib = (after - before) / CONNECTIONS as f64 / 1024.0;
    report.target(
        "edge memory for each of 10,000 idle TLS connections",
        format!("{kib:.1} KiB"),
        "≤ 12 KiB",
        kib <= 12.0,
    );
}

//! Plain HTTP, with more and more cores.

use crate::machine::Machine;
use crate::report::Report;
use crate::servers::Carom;

pub fn measure(carom: &Carom, machine: &Machine, report: &mut Report) {
    let list = |cores: &[usize]| cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let (servers, clients) = machine.cores.split_at(machine.cores.len() / 2);
    for cores in std::iter::successors(Some(1), |cores| Some(cores * 2)).take_while(|&cores| cores <= servers.len()) {
        let (edge, target) = carom.edge("Carom", &["--cores", &list(&servers[..cores])]);
        carom.pause_writer();
        let mut all =
            machine.at_top_rate(&[&target], &["--cores", &list(clients), "--connections", &(256 * cores).to_string()]);
        // The first core stands for the others, so the time for a request is all of theirs.
        all[0].runs.iter_mut().for_each(|run| run.cost_us *= cores as f64);
        report.rates(&format!("Unpipelined, Zipf, {cores} edge cores"), &all);
        carom.retire([edge]);
    }
}

//! `make bench`: Carom against other servers and the floor, on loopback. docs/performance.md gives the method.

mod chart;
mod database;
mod floor;
mod footprint;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod load;
mod machine;
mod options;
mod parts;
mod peers;
mod report;
mod servers;

use std::path::Path;

use clap::Parser;
use indicatif::HumanCount;

use harness::{command, run};
use machine::Machine;
use options::{Options, Part};
use report::Report;
use servers::Carom;

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(address) = options.floor {
        return floor::serve(address, options.floor_pem.as_deref());
    }
    // Fail now, and not after the minutes that making the links takes.
    if let Some(binary) = &options.baseline {
        eprintln!("the baseline is {}", run(&mut command(binary, &["--version"])).success());
    }
    let machine = Machine::new(&options)?;
    let parts = options.parts(machine.cores.len())?;

    let (mut small, mut large) = (Carom::start(options.links, &machine), None);
    for part in parts {
        if !part.needs_large_table() {
            large = None;
        } else if large.is_none() {
            small.pause_writer();
            large = Some(Carom::start(options.links * 10, &machine));
        }

        let report = measure(part, &mut small, large.as_mut(), &machine, &options);
        println!("## {}\n\n{}", part.name(), report.markdown());
        if let Some(comparison) = report.baseline_markdown() {
            println!("{comparison}");
        }
        if options.writes_docs() {
            report.write(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs"), &part.name())?;
        }
    }
    Ok(())
}

/// Runs one part, and then checks that every redirect was counted.
fn measure(
    part: Part,
    small: &mut Carom,
    mut large: Option<&mut Carom>,
    machine: &Machine,
    options: &Options,
) -> Report {
    let mut report = Report::new(machine, large.as_deref().unwrap_or(small).count);
    small.refresh();

    match (part, large.as_deref_mut()) {
        (Part::Throughput, _) => parts::throughput::measure(small, machine, options, &mut report),
        (Part::Latency, _) => parts::latency::measure(small, machine, options, &mut report),
        (Part::Sweep, _) => parts::sweep::measure(small, machine, &mut report),
        (Part::Tls, _) => parts::tls::measure(small, machine, options, &mut report),
        (Part::Large, Some(large)) => parts::large::measure(small, large, machine, &mut report),
        (Part::Memory, Some(large)) => parts::memory::measure(small, large, machine, options, &mut report),
        (Part::Stack, _) => parts::stack::measure(small, machine, &mut report),
        (Part::Events, _) => parts::events::measure(small, machine, options, &mut report),
        (Part::Rules, _) => parts::rules::measure(small, machine, options, &mut report),
        (Part::Clicks, _) => parts::clicks::measure(small, machine, options, &mut report),
        (Part::Large | Part::Memory, None) => unreachable!("the large table has been made"),
    }

    for carom in [Some(small), large].into_iter().flatten() {
        report.clicks += carom.settle();
    }
    report.notes.push(format!(
        "All {} of Carom's redirects arrived in Postgres as exactly that many clicks; it dropped the details of {}.",
        HumanCount(report.clicks.counted),
        HumanCount(report.clicks.details_dropped)
    ));
    report
}

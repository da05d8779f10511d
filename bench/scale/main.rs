//! `make bench-scale`: creates on one Postgres and on a three-node Citus, and reads of many links on that Citus. All of
//! the processes run on this machine.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/harness/mod.rs"]
mod harness;

mod creates;
mod database;
mod reads;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
struct Options {
    /// Another `carom` binary, whose creates on one Postgres are measured in turn with this one's
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How many times each kind of creates is measured; 0 leaves them out
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: usize,
    /// The length of each run of creates
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(2..))]
    seconds: u64,
    /// How many links the reads are measured on; 0 leaves them out
    #[arg(long, value_name = "N", default_value_t = 5_000_000)]
    links: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    if options.rounds > 0 {
        creates::measure(options.baseline.as_deref(), options.rounds, options.seconds);
    }
    if options.links > 0 {
        reads::measure(options.links);
    }
}

//! What storing clicks costs, and how fast reports read them.

mod reports;
mod storing;

use crate::machine::Machine;
use crate::options::{Options, Row};
use crate::report::{Report, links};
use crate::servers::Carom;

pub fn measure(carom: &Carom, machine: &Machine, options: &Options, report: &mut Report) {
    // This part's runs have their own lengths.
    report.notes[0] = format!("Measured on {}, with {} links.", machine.describe(), links(carom.count));

    if options.wants(Row::Uniform) {
        storing::uniform(carom, machine, options.click_seconds, report);
    }
    if options.wants(Row::Zipf) {
        storing::zipf(carom, machine, options.click_seconds / 15.0, report);
    }
    if options.wants(Row::Reports) {
        reports::measure(carom, report);
    }
}

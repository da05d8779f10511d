//! What storing clicks costs, and how fast reports read them.

mod reports;
mod storing;

use crate::machine::Machine;
use crate::options::{Options, Row};
use crate::report::Report;
use crate::servers::Carom;

pub fn measure(carom: &Carom, machine: &Machine, options: &Options, report: &mut Report) {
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

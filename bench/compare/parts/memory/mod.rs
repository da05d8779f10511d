//! More links than fit in an edge's memory, or on its disk.

mod bounded;
mod full_copy;
mod warm_up;

use crate::machine::Machine;
use crate::options::{Options, Row};
use crate::report::Report;
use crate::servers::Carom;

pub fn measure(small: &mut Carom, large: &mut Carom, machine: &Machine, options: &Options, report: &mut Report) {
    small.pause_writer();
    if options.wants(Row::FullCopy) {
        full_copy::measure(large, machine, report);
    }
    if !options.wants(Row::Bounded) && !options.wants(Row::Footprint) {
        return;
    }

    let unclicked = large.store_earlier_clicks();
    if options.wants(Row::Bounded) {
        bounded::measure(large, &unclicked, machine, report);
    }
    if options.wants(Row::Footprint) {
        small.store_earlier_clicks();
        bounded::footprint(small, large, machine, report);
    }
}

//! The SQL that only Citus has, for `carom database distribute`. Nothing that a writer runs is here.

mod cluster;
mod distribute;

pub use cluster::is_distributed;
pub use distribute::{Distributor, Progress};

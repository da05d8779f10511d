//! Reading from streaming replicas. docs/architecture.md says why no read that goes to one can be stale.

mod monitor;
pub(super) mod position;
mod reads;
pub(super) mod set;

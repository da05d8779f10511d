//! Reading from streaming replicas. docs/architecture.md says why no read that goes to one can be stale.

mod monitor;
mod position;
mod reads;

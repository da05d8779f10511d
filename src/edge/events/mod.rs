//! Clicks on their way to the sinks. The `follower` learns the sinks from a writer, and opens a `queue` for each. The
//! `recorder` appends each click to the queues that want it, and the `shipper` sends each queue to a writer.

mod follower;
mod inbox;
mod queue;
mod recorder;
mod shipper;
mod sinks;
mod stall;

pub use follower::SinkFollower;
pub use recorder::EventRecorder;
pub use sinks::Sinks;

//! Following the feed with a table that holds only some of the links, and fetching the others from a writer.
//!
//! Every link that the table holds is as new as its cursor, because each edit in the feed is applied to it. A link that
//! the table lacks says nothing, so only a writer's answer makes a 404.

mod candidates;
mod evictor;
mod fetch_queue;
mod follower;
mod storage;
mod tasks;
mod warm_up;

pub use tasks::start;

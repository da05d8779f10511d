//! Keeping the edge's table a durable copy of the writer's feed.

pub mod bounded;
pub mod follower;
mod incoming_domains;
pub mod maintenance;
pub mod rebuilder;
mod replica;
mod shard_workers;

pub use replica::Replica;

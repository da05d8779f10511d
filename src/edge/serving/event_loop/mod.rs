//! One core's loop: it moves bytes between a driver and its connections, and parks those that must wait.
//!
//! `state` has the loop's fields, and each of the other files has the methods for one of its jobs.

mod accept;
mod budget;
mod handshakes;
mod lifecycle;
mod parking;
mod state;
mod turn;

pub use state::{EventLoop, Sockets};

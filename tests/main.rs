//! Black-box tests: the real programs, real sockets and real Postgres. One binary, a file for each promise.
//!
//! `CAROM_TEST_IO` picks the edge's driver. Tests marked `ignore` need root; `make test` runs them when it is root.

mod harness;

mod api;
mod clicks;
mod commands;
mod destinations;
mod durability;
mod feed;
mod framing;
mod host;
mod loadgen;
mod postgres_tls;
mod redirects;
mod serve;

//! Starting Carom's parts, and talking to them.

mod browser;
mod citus;
mod clickhouse;
mod client;
mod geoip;
mod hits;
mod kafka;
mod load;
mod manual;
mod mock;
mod numbered;
mod pebble;
mod peers;
mod postgres;
mod postgres_tools;
mod process;
mod released;
mod replicated;
mod session;
mod shared_cluster;
mod stack;
mod tls;
mod webhook;

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use citus::tests_use_citus;
pub use clickhouse::Clickhouse;
pub use client::{Api, Client, Response};
pub use geoip::write_mmdb;
pub use hits::{hit, visitor};
pub use kafka::Kafka;
pub use load::{Links, Load};
pub use manual::{recipe, shell};
pub use mock::Mock;
pub use numbered::{check_numbered, visit_numbered};
pub use pebble::Pebble;
pub use peers::{Peer, system_binary};
pub use postgres::Postgres;
pub use process::{CAROM, LOADGEN, Output, Process, command, descendants, is_alive, run, send_signal};
pub use released::released_carom;
pub use replicated::{ReplicatedStack, Work};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use session::Session;
pub use stack::{Edge, PUBLIC_URL, Serve, Stack, Writer};
pub use tempfile::TempDir;
pub use tls::{Ca, CertificateFile, TlsClient, TlsConnector};
pub use webhook::Webhook;

/// Long enough for a busy machine. It bounds a failure, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// An address that no other test has: a loopback address for this process, and a port for each call.
pub fn address() -> SocketAddr {
    // Some tests hold thousands of sockets.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )
    .unwrap();
    static PORT: AtomicU16 = AtomicU16::new(20_000);
    (Ipv4Addr::from(0x7f40_0000 | std::process::id()), PORT.fetch_add(1, Ordering::Relaxed)).into()
}

/// A directory that the Postgres user can pass through.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("carom-test-").permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap()
}

/// Polls until `condition` holds, and fails the test if that takes longer than `PATIENCE`.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    loop {
        let check_started = Instant::now();
        if condition() {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");

        // A costly check, such as one that starts psql, must leave the CPU to the processes that it waits for.
        let pause = check_started.elapsed() * 3;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(100)));
    }
}

/// How many times longer than usual the fault loops run. `make soak` raises it.
pub fn soak() -> u64 {
    std::env::var("CAROM_SOAK").map_or(1, |times| times.parse().unwrap())
}

pub fn unix_seconds() -> i64 {
    jiff::Timestamp::now().as_second()
}

//! The clients that deliver events to webhooks, Kafka and ClickHouse.

mod address;
mod batches;
mod clickhouse_table;
mod client;
mod kafka;
mod tls;
mod webhook;

pub use address::{Address, split_credentials};
pub use client::SinkClient;
pub use tls::check_certificates;

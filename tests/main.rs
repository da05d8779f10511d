//! Black-box tests: the real programs, real sockets and real Postgres. One binary, a file for each promise.
//!
//! `CAROM_TEST_IO` picks the edge's driver, and `CAROM_TEST_PGBOUNCER` puts PgBouncer between writers and Postgres.
//! `tools/second-pass` names the modules that run again with epoll and PgBouncer. Put a test that depends on the
//! driver, or that runs a new kind of SQL, in one of those.
//!
//! Tests share one Postgres cluster, and each has its own database. A test that stops or reconfigures Postgres uses
//! `Stack::with_own_postgres`.
//!
//! Tests marked `ignore` need root; `make test` runs them when it is root. Those in `citus/` need Citus, and
//! `make test-citus` runs them, along with the others on a distributed database.

mod harness;

mod abuse;
mod access;
mod accessibility;
mod aliases;
mod analytics;
mod api;
mod audit;
mod backups;
mod bad_clients;
mod blocklist;
mod bounded;
mod bulk;
mod bulk_warnings;
mod cdn;
mod certificates;
mod citus;
mod click_store;
mod clicks;
mod commands;
mod console;
mod console_browser;
mod copies;
mod crashes;
mod damage;
mod destinations;
mod distributable;
mod domain_files;
mod domains;
mod durability;
mod event_faults;
mod events;
mod exporting;
mod fairness;
mod feed;
mod fleet;
mod formats;
mod forms;
mod framing;
mod generated_client;
mod getting_started;
mod guarded_links;
mod host;
mod https;
mod import_fields;
mod import_matching;
mod import_sources;
mod importing;
mod key_details;
mod key_safety;
mod large_table;
mod layout;
mod link_events;
mod listing;
mod loadgen;
mod loops;
mod managing;
mod mixed_versions;
mod model;
mod observing;
mod overwriting;
mod own_transfers;
mod postgres_connections;
mod postgres_tls;
mod prefixes;
mod public_pages;
mod qr;
mod redirects;
mod replicas;
mod reports;
mod restores;
mod retention;
mod retries;
mod review;
mod review_browser;
mod rules;
mod safe_browsing;
mod scoring;
mod serve;
mod shared_limits;
mod sinks;
mod spellings;
mod undelete;
mod upgrades;
mod yourls;

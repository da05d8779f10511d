//! Citus clusters. With `CAROM_TEST_CITUS` set, every `Stack` runs on a coordinator and two workers.

use std::net::SocketAddr;
use std::sync::LazyLock;

use super::postgres_tools::{postgres_command, psql};
use super::{CAROM, Postgres, command, run};

/// Two shards on each worker are enough for a statement to meet every kind of plan.
const SHARDS: &str = "4";

static SERVER_HAS_PLUGIN_LIST: LazyLock<bool> = LazyLock::new(|| {
    run(postgres_command("postgres").arg("--describe-config")).success().contains("output_plugin_libraries")
});

pub fn tests_use_citus() -> bool {
    std::env::var_os("CAROM_TEST_CITUS").is_some()
}

/// What a node of a cluster is started with.
pub(super) fn node_settings(address: SocketAddr) -> Vec<String> {
    let mut settings = vec![
        "shared_preload_libraries=citus".into(),
        format!("citus.local_hostname={}", address.ip()),
        "citus.node_conninfo=sslmode=disable".into(),
        // Each database has a background process, and each copy of a shard needs more.
        "max_worker_processes=64".into(),
    ];
    if *SERVER_HAS_PLUGIN_LIST {
        settings.push("output_plugin_libraries=pgoutput,citus".into());
    }
    settings
}

/// Makes a cluster of the databases with this name. The first node becomes the coordinator.
pub(super) fn join_nodes(nodes: &[SocketAddr], database: &str) {
    let url = |node| format!("postgres://carom@{node}/{database}");
    for &node in nodes {
        psql(&url(node), "CREATE EXTENSION citus");
    }
    for (place, node) in nodes.iter().enumerate() {
        let function = if place == 0 { "citus_set_coordinator_host" } else { "citus_add_node" };
        psql(&url(nodes[0]), &format!("SELECT {function}('{}', {})", node.ip(), node.port()));
    }
}

pub(super) fn distribute(url: &str) {
    run(&mut command(CAROM, &["database", "distribute", "--shards", SHARDS, "--database-url", url])).success();
}

impl Postgres {
    /// A running server that has loaded Citus's library. Its database does not have the extension yet.
    pub fn citus_node() -> Self {
        let mut node = Self::create();
        node.settings = node_settings(node.address);
        node.settings.push("wal_level=logical".into());
        node.restart(&[]);
        node
    }

    /// A durable coordinator of the caller's own, with two workers and an empty database.
    pub fn citus() -> Self {
        let mut coordinator = Self::citus_node();
        coordinator.workers = vec![Self::citus_node(), Self::citus_node()];
        join_nodes(&[coordinator.address, coordinator.workers[0].address, coordinator.workers[1].address], "postgres");
        coordinator
    }

    /// Like `citus`, with Carom's tables created and distributed.
    pub fn distributed() -> Self {
        let coordinator = Self::citus();
        distribute(&coordinator.url());
        coordinator
    }

    /// The new worker has no shards until the cluster is rebalanced.
    pub fn add_worker(&mut self) {
        let worker = Self::citus_node();
        worker.sql("CREATE EXTENSION citus");
        self.sql(&format!("SELECT citus_add_node('{}', {})", worker.address.ip(), worker.address.port()));
        self.workers.push(worker);
    }
}

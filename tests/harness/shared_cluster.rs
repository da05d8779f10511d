//! The one Postgres cluster that most tests share, each with a database of its own. On Citus it is three
//! servers, and a test has a database of the same name on each.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::citus::{self, tests_use_citus};
use super::postgres_tools::{POSTGRES_BIN_DIR, as_postgres_user, postgres_command, psql, unpack_cluster};
use super::{CAROM, address, command, is_alive, run, scratch, wait_for};

pub static SHARED_CLUSTER: LazyLock<SharedCluster> = LazyLock::new(SharedCluster::start);

const TEMPLATE: &str = "migrated";

/// This cluster never crashes and is never started again, so it need not be durable.
const SETTINGS: [&str; 8] = [
    "fsync=off",
    "full_page_writes=off",
    "wal_level=minimal",
    "max_wal_senders=0",
    "max_connections=500",
    "shared_buffers=64MB",
    "dynamic_shared_memory_type=mmap",
    "log_line_prefix=%d: %m ",
];

/// Runs Postgres until standard input closes, then stops Postgres and deletes its directory. A static is never dropped,
/// but the kernel closes the pipe however the test process ends.
const WATCHDOG: &str = r#"dir=$1; shift; "$@" & read -r _; kill -QUIT $!; wait; rm -rf "$dir""#;

/// The keys that a stack needs.
#[derive(Clone)]
pub struct Keys {
    pub admin: String,
    pub edge: String,
}

impl Keys {
    /// Also migrates the database, if it is new.
    pub fn create(database_url: &str) -> Self {
        let create = |role| {
            run(&mut command(CAROM, &["keys", "create", "--role", role, "--database-url", database_url])).success()
        };
        Self { admin: create("admin"), edge: create("edge") }
    }
}

/// One running server.
struct Node {
    address: SocketAddr,
    log: PathBuf,
    /// Holds the pipe open.
    _watchdog: Child,
}

impl Node {
    fn start() -> Self {
        let (address, dir) = (address(), scratch());
        unpack_cluster(dir.path());
        let dir = dir.keep();
        let log = dir.join("postgres.log");

        let mut watchdog = as_postgres_user(Path::new("/bin/sh"));
        watchdog.args(["-c", WATCHDOG, "sh"]).arg(&dir).arg(POSTGRES_BIN_DIR.join("postgres"));
        watchdog.arg("-D").arg(dir.join("cluster"));
        watchdog.args(["-k", "", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        for setting in SETTINGS {
            watchdog.args(["-c", setting]);
        }
        if tests_use_citus() {
            watchdog.args(citus::node_settings(address).iter().flat_map(|setting| ["-c", setting]));
        }
        let output = File::create(&log).unwrap();
        watchdog.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        // In a process group of its own, it outlives a Ctrl-C for long enough to clean up.
        let watchdog = watchdog.process_group(0).spawn().unwrap();
        wait_for("the shared cluster to start", || {
            let text = std::fs::read_to_string(&log).unwrap();
            assert!(is_alive(watchdog.id()) && !text.contains("FATAL"), "{text}");
            text.contains("ready to accept")
        });
        Self { address, log, _watchdog: watchdog }
    }

    fn sql(&self, sql: &str) {
        psql(&url(self.address, "postgres"), sql);
    }
}

pub struct SharedCluster {
    /// On Citus, the coordinator's.
    pub address: SocketAddr,
    /// They were created in the template, so every migrated database accepts them.
    pub keys: Keys,
    nodes: Vec<Node>,
    databases_created: AtomicUsize,
}

/// Creates the template on each node, and returns its keys.
fn create_distributed_template(nodes: &[Node]) -> Keys {
    for node in nodes {
        node.sql("CREATE DATABASE original");
    }
    let original = url(nodes[0].address, "original");
    citus::join_nodes(&Vec::from_iter(nodes.iter().map(|node| node.address)), "original");
    citus::distribute(&original);
    let keys = Keys::create(&original);

    // A template must have no sessions, and Citus keeps one in each database that has ever had a connection.
    for node in nodes {
        node.sql("ALTER DATABASE original ALLOW_CONNECTIONS false");
        node.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'original'");
        node.sql(&format!("CREATE DATABASE {TEMPLATE} TEMPLATE original"));
        node.sql("DROP DATABASE original WITH (FORCE)");
    }
    keys
}

impl SharedCluster {
    fn start() -> Self {
        let nodes = Vec::from_iter((0..if tests_use_citus() { 3 } else { 1 }).map(|_| Node::start()));
        let address = nodes[0].address;
        let keys = if tests_use_citus() {
            create_distributed_template(&nodes)
        } else {
            nodes[0].sql(&format!("CREATE DATABASE {TEMPLATE}"));
            Keys::create(&url(address, TEMPLATE))
        };
        Self { address, keys, nodes, databases_created: AtomicUsize::new(0) }
    }

    /// Returns the new database's name.
    pub fn create_empty_database(&self) -> String {
        self.copy_database("template0")
    }

    /// Returns the new database's name. It is an installation of its own, with a new id and new secrets.
    pub fn create_migrated_database(&self) -> String {
        let name = self.copy_database(TEMPLATE);
        psql(
            &url(self.address, &name),
            "UPDATE installation SET id = DEFAULT, code_key = DEFAULT, token_key = DEFAULT",
        );
        name
    }

    fn copy_database(&self, template: &str) -> String {
        let name = format!("test_{}", self.databases_created.fetch_add(1, Ordering::Relaxed));
        for node in &self.nodes {
            node.sql(&format!("CREATE DATABASE {name} TEMPLATE {template}"));
        }
        name
    }

    /// If the test is failing, this first shows what Postgres logged about its database.
    pub fn drop_database(&self, name: &str) {
        if std::thread::panicking() {
            let log = String::from_utf8_lossy(&std::fs::read(&self.nodes[0].log).unwrap_or_default()).into_owned();
            let lines: Vec<&str> = log.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect();
            eprintln!("---- Postgres\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
        }

        // This only frees disk space early, so a failure is no reason to fail the test.
        let sql = format!("DROP DATABASE {name} WITH (FORCE)");
        for node in &self.nodes {
            run(postgres_command("psql").args(["-Xq", &url(node.address, "postgres"), "-c", &sql]));
        }
    }
}

fn url(address: SocketAddr, database: &str) -> String {
    format!("postgres://carom@{address}/{database}")
}

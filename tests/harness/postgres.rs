//! Postgres for one test, on TCP: a database in the shared cluster, or a whole cluster.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use super::postgres_tools::{as_postgres_user, give_to_postgres, postgres_command, psql, unpack_cluster};
use super::shared_cluster::SHARED_CLUSTER;
use super::{Peer, Process, Signal, TempDir, address, run, scratch, system_binary};

pub struct Postgres {
    /// `None` while the cluster is stopped, and for a database in the shared cluster.
    pub process: Option<Process>,
    pub address: SocketAddr,
    pub dir: TempDir,
    /// If this is a Citus coordinator of the test's own.
    pub workers: Vec<Postgres>,
    /// What every start of the cluster sets.
    pub(super) settings: Vec<String>,
    /// The database's name, if it is in the shared cluster.
    shared_database: Option<String>,
}

impl Postgres {
    /// A durable cluster of the caller's own, with an empty database.
    pub fn start() -> Self {
        let mut postgres = Self::create();
        postgres.restart(&[]);
        postgres
    }

    /// An empty database in the shared cluster.
    pub fn empty_database() -> Self {
        Self::in_shared_cluster(SHARED_CLUSTER.create_empty_database())
    }

    /// A database in the shared cluster that has been migrated, and that accepts `SHARED_CLUSTER.keys`.
    pub(super) fn migrated_database() -> Self {
        Self::in_shared_cluster(SHARED_CLUSTER.create_migrated_database())
    }

    fn in_shared_cluster(database: String) -> Self {
        Self::at(SHARED_CLUSTER.address, Some(database))
    }

    fn at(address: SocketAddr, shared_database: Option<String>) -> Self {
        Self { process: None, address, dir: scratch(), workers: Vec::new(), settings: Vec::new(), shared_database }
    }

    /// A cluster that has not been started.
    pub fn create() -> Self {
        let postgres = Self::at(address(), None);
        unpack_cluster(postgres.dir.path());
        postgres
    }

    /// A running replica of this one.
    pub fn standby(&self) -> Self {
        self.require_own_cluster();
        let mut standby = Self::at(address(), None);
        standby.settings = self.settings.clone();
        Self::chown(&File::open(standby.dir.path()).unwrap());
        run(Self::command("pg_basebackup")
            .args(["-R", "--no-sync", "-c", "fast", "-d", &self.url(), "-D"])
            .arg(standby.cluster()))
        .success();
        standby.restart(&[]);
        standby
    }

    /// PgBouncer in front of this, as it is shipped, and its URL.
    pub fn pooler(&self) -> (Peer, String) {
        let at = address();
        let conf = include_str!("../../tuning/pgbouncer.ini")
            .replace("127.0.0.1", &at.ip().to_string())
            .replace("5432", &self.address.port().to_string())
            .replace("6432\n", &format!("{}\n", at.port()));
        let mut pgbouncer = as_postgres_user(&system_binary("pgbouncer"));
        pgbouncer.arg("conf");
        let files = [("conf", conf.as_str()), ("userlist.txt", "\"carom\" \"secret\"\n")];
        (Peer::start(pgbouncer, &files, at), format!("postgres://carom:secret@{at}/{}", self.database()))
    }

    pub fn chown(file: &File) {
        give_to_postgres(file);
    }

    pub fn command(name: &str) -> Command {
        postgres_command(name)
    }

    pub fn cluster(&self) -> PathBuf {
        self.require_own_cluster();
        self.dir.path().join("cluster")
    }

    #[track_caller]
    fn require_own_cluster(&self) {
        assert!(self.shared_database.is_none(), "this would affect other tests; use `Stack::with_own_postgres`");
    }

    fn database(&self) -> &str {
        self.shared_database.as_deref().unwrap_or("postgres")
    }

    pub fn restart(&mut self, settings: &[&str]) {
        self.process = None;
        let _ = std::fs::remove_file(self.cluster().join("postmaster.pid"));
        let mut command = Self::command("postgres");
        command.arg("-D").arg(self.cluster()).args([
            "-k",
            "",
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ]);
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        command.args(
            ["shared_buffers=16MB", "dynamic_shared_memory_type=mmap"]
                .iter()
                .chain(settings)
                .flat_map(|setting| ["-c", setting]),
        );
        self.process
            .insert(Process::start(&mut command, self.dir.path().join("postgres.log")))
            .wait_for_log("ready to accept");
    }

    pub fn url(&self) -> String {
        format!("postgres://carom@{}/{}", self.address, self.database())
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let sees_other_databases = sql.contains("pg_stat_activity") && !sql.contains("current_database()");
        if sees_other_databases || sql.contains("ALTER SYSTEM") {
            self.require_own_cluster();
        }
        psql(&self.url(), sql)
    }

    /// How many sessions of this database are in `pg_sleep`.
    pub fn sleeping_sessions(&self) -> usize {
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        self.sql(sql).parse().unwrap()
    }

    /// Runs statements as a writer would run a change, so that they enter the feed.
    pub fn change(&self, sql: &str) {
        let lock = i64::from_be_bytes(*b"caromrev");
        self.sql(&format!(
            "SELECT pg_advisory_xact_lock({lock}); {sql}; INSERT INTO feed_heads VALUES (nextval('revs'), 1)"
        ));
    }

    /// Changes the links that meet `condition`, and gives each a new revision. Both arguments are SQL.
    pub fn edit_links(&self, assignments: &str, condition: &str) {
        // Citus refuses `nextval` in an UPDATE. The OFFSET makes it draw the revisions on the coordinator.
        self.change(&format!(
            "CREATE TEMPORARY TABLE drawn AS SELECT old_rev, nextval('revs') AS new_rev
                 FROM (SELECT rev AS old_rev FROM links WHERE {condition} OFFSET 0) AS chosen;
             UPDATE links SET rev = new_rev, {assignments} FROM drawn WHERE rev = old_rev"
        ));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some(database) = &self.shared_database {
            SHARED_CLUSTER.drop_database(database);
        }

        // Unlike a kill, this lets it remove its System V segment.
        if let Some(process) = self.process.as_mut().filter(|process| super::is_alive(process.pid())) {
            process.signal(Signal::CONT);
            process.stop(Signal::QUIT);
        }
    }
}

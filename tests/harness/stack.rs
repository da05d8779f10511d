//! Carom's servers: a writer and an edge on their own, or `serve`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::shared_cluster::{Keys, SHARED_CLUSTER};
use super::{
    Api, CAROM, Client, Output, Peer, Postgres, Process, Response, TempDir, Value, address, command, json, run,
    scratch, tests_use_citus, wait_for,
};

pub const PUBLIC_URL: &str = "https://go.example";

/// The same arguments and variables, for another binary.
fn with_binary(old: &Command, binary: &str) -> Command {
    let mut new = command(binary, &[]);
    new.args(old.get_args()).envs(old.get_envs().filter_map(|(name, value)| Some((name, value?))));
    new
}

pub struct Writer {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    command: Command,
    dir: TempDir,
}

impl Writer {
    pub fn start(database_url: &str, args: &[&str]) -> Self {
        Self::start_binary(CAROM, database_url, args)
    }

    pub fn start_binary(binary: impl AsRef<Path>, database_url: &str, args: &[&str]) -> Self {
        Self::start_with(command(binary, &[]), database_url, args)
    }

    /// `command` must end with the Carom binary; this adds the arguments.
    pub fn start_with(mut command: Command, database_url: &str, args: &[&str]) -> Self {
        let (address, admin, dir) = (address(), address(), scratch());
        command.args([
            "writer",
            "--public-url",
            PUBLIC_URL,
            "--listen",
            &address.to_string(),
            "--admin-listen",
            &admin.to_string(),
        ]);
        command.args(args).env("CAROM_DATABASE_URL", database_url);
        let mut process = Process::start(&mut command, dir.path().join("writer.log"));
        process.wait_for_log("the writer is ready");
        Self { process, address, admin, command, dir }
    }

    pub fn use_database(&mut self, url: &str) {
        self.command.env("CAROM_DATABASE_URL", url);
        self.restart();
    }

    pub fn use_binary(&mut self, binary: &str) {
        self.command = with_binary(&self.command, binary);
        self.restart();
    }

    /// Tries again as a supervisor would, since PgBouncer refuses logins for a moment after Postgres is back.
    pub fn restart(&mut self) {
        wait_for("the writer to start", || {
            self.process.kill();
            self.process = Process::start(&mut self.command, self.dir.path().join("writer.log"));
            let says = |text| self.process.log().contains(text);
            wait_for("the writer to start or fail", || says("the writer is ready") || says("cannot use the database"));
            says("the writer is ready")
        });
    }
}

pub struct Edge {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    command: Command,
    pub dir: TempDir,
}

impl Edge {
    /// Returns once the edge listens, which may be before it has synced.
    pub fn launch(writers: &[SocketAddr], key: &str, args: &[&str]) -> Self {
        Self::launch_with(command(CAROM, &[]), scratch(), writers, key, args)
    }

    /// `command` must end with the Carom binary; this adds the arguments.
    pub fn launch_with(mut command: Command, dir: TempDir, writers: &[SocketAddr], key: &str, args: &[&str]) -> Self {
        let (address, admin) = (address(), address());

        command.args(["edge", "--listen", &address.to_string(), "--admin-listen", &admin.to_string()]);
        command.args(writers.iter().map(|writer| format!("--writer=http://{writer}")));
        command.args(args).env("CAROM_KEY", key).env("CAROM_DATA_DIR", dir.path().join("data"));
        let mut process = Process::start(&mut command, dir.path().join("edge.log"));
        process.wait_for_log("loop 0 uses");
        Self { process, address, admin, command, dir }
    }

    pub fn ready(mut self) -> Self {
        self.process.wait_for_log("the edge is ready");
        self
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.command, self.dir.path().join("edge.log"));
        self.process.wait_for_log("loop 0 uses");
    }

    pub fn use_binary(&mut self, binary: &str) {
        self.command = with_binary(&self.command, binary);
        self.restart();
    }

    /// Sets or removes an environment variable, from the next restart on.
    pub fn set_variable(&mut self, name: &str, value: Option<&str>) {
        match value {
            Some(value) => self.command.env(name, value),
            None => self.command.env_remove(name),
        };
    }

    pub fn data(&self, name: &str) -> PathBuf {
        self.dir.path().join("data").join(name)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn get(&self, target: &str) -> Response {
        self.connect().get(target)
    }

    /// A sample's value, by its name and labels after `carom_edge_`.
    pub fn try_metric(&self, name: &str) -> Option<f64> {
        let text = Client::connect(self.admin).get("/metrics").body;
        text.lines()
            .find_map(|line| line.strip_prefix("carom_edge_")?.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        self.try_metric(name).expect("there is such a metric")
    }

    pub fn get_on(&self, host: &str, target: &str) -> Response {
        self.connect().request("GET", target, &format!("Host: {host}\r\n"), "")
    }

    /// Returns once the edge has every change that was committed before the call.
    pub fn catch_up(&self) -> &Self {
        wait_for("the edge to catch up", || matches!(self.get("/never-a-link").status, 404 | 302));
        self
    }
}

/// A database, and a writer and an edge that the test controls.
pub struct Stack {
    pub edge: Edge,
    pub writer: Writer,
    pub postgres: Postgres,
    /// The URL that writers use. In the second pass, it leads to PgBouncer.
    pub database_url: String,
    _pooler: Option<Peer>,
    /// Sends requests through the edge, with the admin key.
    pub api: Api,
    pub admin_key: String,
    pub edge_key: String,
}

impl Stack {
    pub fn start() -> Self {
        Self::with(&[], &[])
    }

    /// With a database in the shared cluster.
    pub fn with(writer_args: &[&str], edge_args: &[&str]) -> Self {
        Self::on(Postgres::migrated_database(), Some(SHARED_CLUSTER.keys.clone()), writer_args, edge_args)
    }

    /// With a durable cluster and new keys. This is for benchmarks, and for tests that stop or reconfigure Postgres,
    /// count its connections, read its log, or need keys that no other stack accepts.
    pub fn with_own_postgres(writer_args: &[&str], edge_args: &[&str]) -> Self {
        let postgres = if tests_use_citus() { Postgres::distributed() } else { Postgres::start() };
        Self::with_postgres(postgres, writer_args, edge_args)
    }

    /// With new keys, on a cluster that the caller has started.
    pub fn with_postgres(postgres: Postgres, writer_args: &[&str], edge_args: &[&str]) -> Self {
        Self::on(postgres, None, writer_args, edge_args)
    }

    pub fn on(postgres: Postgres, keys: Option<Keys>, writer_args: &[&str], edge_args: &[&str]) -> Self {
        let (pooler, pooled_url) = std::env::var_os("CAROM_TEST_PGBOUNCER").map(|_| postgres.pooler()).unzip();
        let database_url = pooled_url.unwrap_or(postgres.url());
        let Keys { admin: admin_key, edge: edge_key } = keys.unwrap_or_else(|| Keys::create(&database_url));

        let writer = Writer::start(&database_url, writer_args);
        let edge = Edge::launch(&[writer.address], &edge_key, edge_args).ready();
        Self {
            api: Api::new(edge.address, &admin_key),
            edge,
            writer,
            postgres,
            database_url,
            _pooler: pooler,
            admin_key,
            edge_key,
        }
    }

    pub fn another_edge(&self) -> Edge {
        Edge::launch(&[self.writer.address], &self.edge_key, &[]).ready()
    }

    /// An edge that keeps none of its table in memory, and a bounded one.
    pub fn other_kinds_of_edge(&self, args: &[&str]) -> [Edge; 2] {
        let (writers, mut cold) = ([self.writer.address], command(CAROM, &[]));
        cold.env("CAROM_TEST_TABLE_MEMORY_BYTES", "0");
        let cold = Edge::launch_with(cold, scratch(), &writers, &self.edge_key, args);
        let bounded = Edge::launch(&writers, &self.edge_key, &[args, &["--table-bytes-max", "8388608"]].concat());
        [cold.ready(), bounded.ready()]
    }

    /// One of our binaries, set up to call the edge as an admin.
    pub fn command(&self, binary: &str, args: &[&str]) -> Command {
        let mut command = command(binary, args);
        command
            .current_dir(self.edge.dir.path())
            .env("CAROM_URL", format!("http://{}", self.edge.address))
            .env("CAROM_KEY", &self.admin_key);
        command
    }

    pub fn carom(&self, args: &[&str]) -> Output {
        run(&mut self.command(CAROM, args))
    }

    /// Imports a file with this name and content.
    pub fn import(&self, name: &str, content: impl AsRef<[u8]>, args: &[&str]) -> Output {
        std::fs::write(self.edge.dir.path().join(name), content).unwrap();
        self.carom(&[&["import", name], args].concat())
    }

    /// Calls through the edge under a new key.
    pub fn with_key(&self, key: Value) -> Api {
        Api::new(self.edge.address, self.api.post("keys", key).is(201).json()["key"].as_str().unwrap())
    }

    pub fn user(&self, owner: &str) -> Api {
        self.with_key(json!({"role": "user", "owner": owner}))
    }

    pub fn nobody(&self) -> Api {
        Api { address: self.edge.address, headers: String::new() }
    }

    pub fn links_stored(&self) -> usize {
        self.postgres.sql("SELECT count(*) FROM links").parse().unwrap()
    }

    /// Waits for all the clicks to add up to `expected`, which they must not pass.
    #[track_caller]
    pub fn expect_clicks(&self, expected: u64) {
        wait_for("clicks to arrive", || self.clicks_stored() >= expected);
        wait_for("the spool to empty", || self.edge.metric("spool_bytes") == 0.0);
        self.wait_for_folds();
        assert_eq!(self.clicks_stored(), expected);
    }

    /// The sum of the totals that have been folded.
    pub fn clicks_stored(&self) -> u64 {
        self.postgres.sql("SELECT coalesce(sum(clicks), 0) FROM click_totals").parse().unwrap()
    }

    /// How many clicks' details have been folded.
    pub fn details_stored(&self) -> u64 {
        self.postgres.sql("SELECT coalesce(sum(dated_clicks), 0) FROM click_totals").parse().unwrap()
    }

    /// Waits until all the clicks and edits that the database has are folded.
    #[track_caller]
    pub fn wait_for_folds(&self) {
        let head = self.postgres.sql("SELECT max(rev) FROM feed_heads");
        let sql = format!("SELECT edits_logged_rev >= {head} FROM installation");
        wait_for("the edits to be logged", || self.postgres.sql(&sql) == "t");
        wait_for("the log to be folded", || self.postgres.sql("SELECT count(*) FROM click_log") == "0");
    }
}

pub struct Serve {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub data_dir: PathBuf,
    command: Command,
    dir: TempDir,
}

impl Serve {
    pub fn start(args: &[&str]) -> Self {
        let dir = scratch();
        Self::start_with(command(CAROM, &[]), dir.path().join("data"), dir, args)
    }

    /// `command` must end with the Carom binary; this adds the arguments.
    pub fn start_with(mut command: Command, data_dir: PathBuf, dir: TempDir, args: &[&str]) -> Self {
        let (address, admin) = (address(), address());
        command
            .args(["serve", "--listen", &address.to_string(), "--admin-listen", &admin.to_string(), "--data-dir"])
            .arg(&data_dir)
            .args(args);
        let mut process = Process::start(&mut command, dir.path().join("serve.log"));
        process.wait_for_log("a-long-address");
        Self { process, address, admin, data_dir, command, dir }
    }

    pub fn launch_again(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.command, self.dir.path().join("serve.log"));
    }

    pub fn restart(&mut self) {
        self.launch_again();
        self.process.wait_for_log("a-long-address");
    }

    pub fn api(&self) -> Api {
        Api::new(self.address, std::fs::read_to_string(self.data_dir.join("admin.key")).unwrap().trim())
    }

    pub fn get(&self, target: &str) -> Response {
        Client::connect(self.address).get(target)
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        if !std::thread::panicking() && super::is_alive(self.process.pid()) {
            self.process.stop(super::Signal::TERM);
        }
    }
}

//! Carom under test: a database full of links, its writer, and edges with all their threads on the server's core.

use std::cell::Cell;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::database::{self, Link};
use crate::harness::{CAROM, Edge, Postgres, Process, Signal, Stack, command, descendants, run, scratch, wait_for};
use crate::machine::Machine;

/// The name in every server's certificate.
pub const HOST: &str = "go.example";

/// Something that the load generator can be pointed at.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub url: String,
    /// The server's first process.
    pub pid: u32,
    pub links: PathBuf,
    /// Options that every run of the load generator needs.
    pub args: Vec<String>,
    /// The redirects that it has answered, all told. Edges of one database share the count.
    pub redirects: Rc<Cell<u64>>,
}

impl Target {
    pub fn new(name: &str, address: SocketAddr, pid: u32, links: PathBuf) -> Self {
        let url = format!("http://{address}");
        Self { name: name.into(), url, pid, links, args: Vec::new(), redirects: Rc::default() }
    }

    /// The same server, at its TLS listener. `ca` is the path of the CA's certificate.
    pub fn over_tls(self, address: SocketAddr, ca: &str) -> Self {
        let args = ["--ca", ca, "--host", HOST].map(String::from).into();
        Self { url: format!("https://{address}"), args, ..self }
    }
}

/// Clicks that have been checked against Postgres.
#[derive(Clone, Copy, Default)]
pub struct Clicks {
    pub counted: u64,
    pub details_dropped: u64,
}

impl std::ops::AddAssign for Clicks {
    fn add_assign(&mut self, more: Self) {
        self.counted += more.counted;
        self.details_dropped += more.details_dropped;
    }
}

pub struct Carom {
    pub stack: Stack,
    /// The stack's own edge.
    pub target: Target,
    pub count: usize,
    pub sync_seconds: f64,
    /// The clicks in Postgres that are not among `target.redirects`.
    settled_clicks: u64,
    /// Since then, by processes that have ended.
    details_dropped: Cell<u64>,
}

impl Carom {
    pub fn start(count: usize, machine: &Machine) -> Self {
        eprintln!("making {count} links");
        let mut stack = Stack::with_own_postgres(&[], &["--cores", &machine.server]);
        stack.edge.process.kill();
        stack.writer.process.kill();

        // With these settings, rows that are copied into an emptied table skip the WAL.
        stack.postgres.restart(&["shared_buffers=512MB", "wal_level=minimal", "max_wal_senders=0", "fsync=off"]);
        let links = stack.postgres.dir.path().join("links");
        std::thread::scope(|scope| {
            scope.spawn(|| database::write_links(&links, database::most_popular(count)));
            database::fill_links(&stack.postgres, count);
        });
        stack.postgres.sql("VACUUM ANALYZE");
        stack.postgres.process.as_mut().unwrap().stop(Signal::INT);
        rustix::fs::sync();
        stack.postgres.restart(&[
            "shared_buffers=512MB",
            "max_wal_size=4GB",
            "checkpoint_timeout=15min",
            "jit=off",
            "random_page_cost=1.1",
        ]);
        stack.writer.restart();

        let started = Instant::now();
        stack.edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--cores", &machine.server]);
        while !stack.edge.process.log().contains("the edge is ready") {
            sleep(Duration::from_millis(20));
        }
        let sync_seconds = started.elapsed().as_secs_f64();
        stack.api.address = stack.edge.address;
        rustix::fs::sync();

        let target = Target::new("Carom", stack.edge.address, stack.edge.process.pid(), links);
        Self { target, stack, count, sync_seconds, settled_clicks: 0, details_dropped: Cell::new(0) }
    }

    /// Another edge of the same writer. Pass it to `retire` afterwards.
    pub fn edge(&self, name: &str, args: &[&str]) -> (Edge, Target) {
        let edge = self.launch(Path::new(CAROM), args);
        let target = self.target_of(name, &edge);
        (edge, target)
    }

    /// An edge of the same writer that runs `binary`. It is restarted and warmed up as `refresh` does for the stack's
    /// edge, so that the two are measured in the same state.
    pub fn refreshed_edge(&self, binary: &Path, name: &str, args: &[&str]) -> (Edge, Target) {
        let mut edge = self.launch(binary, args);
        assert!(edge.process.stop(Signal::TERM).success());
        edge.restart();
        rustix::fs::sync();
        self.warm_up(&edge);
        let target = self.target_of(name, &edge);
        (edge, target)
    }

    /// Another edge, which starts with a copy of the table and so needs no sync.
    pub fn copied_edge(&self, args: &[&str]) -> Edge {
        let dir = scratch();
        let data = dir.path().join("data");
        fs::create_dir(&data).unwrap();
        run(command("cp", &["-a"]).arg(self.stack.edge.data("table")).arg(data)).success();
        Edge::launch_with(command(CAROM, &[]), dir, &[self.stack.writer.address], &self.stack.edge_key, args)
    }

    /// The edge of `--baseline`, if that was given.
    pub fn baseline_edge(&self, binary: Option<&Path>, machine: &Machine) -> Option<(Edge, Target)> {
        Some(self.refreshed_edge(binary?, "Carom, baseline", &["--cores", &machine.server]))
    }

    fn launch(&self, binary: &Path, args: &[&str]) -> Edge {
        self.resume_writer();
        let (writers, key) = ([self.stack.writer.address], &self.stack.edge_key);
        Edge::launch_with(command(binary, &[]), scratch(), &writers, key, args).ready()
    }

    /// It names the edge's present process, so take another after a restart.
    pub fn target_of(&self, name: &str, edge: &Edge) -> Target {
        let target = Target::new(name, edge.address, edge.process.pid(), self.target.links.clone());
        Target { redirects: self.target.redirects.clone(), ..target }
    }

    /// Stops other edges, once their clicks have left their spools.
    pub fn retire(&self, edges: impl IntoIterator<Item = Edge>) {
        self.check_clicks();
        for edge in edges {
            self.details_dropped.update(|dropped| dropped + details_dropped_by(&edge));
        }
    }

    /// Reads the table back in, for a kernel that reclaims pages which have lain unused while other servers ran. It
    /// also drops the details that wait in the spool.
    pub fn refresh(&mut self) {
        self.restart_without_details();
        self.warm_up(&self.stack.edge);
    }

    fn restart_without_details(&mut self) {
        self.details_dropped.set(self.details_dropped());
        assert!(self.stack.edge.process.stop(Signal::TERM).success());
        fs::remove_dir_all(self.stack.edge.data("spool/details")).unwrap();
        self.stack.edge.restart();
        self.target.pid = self.stack.edge.process.pid();
    }

    /// Sends one redirect as a browser, because an edge compiles its rules for user agents on the first such visit.
    pub fn warm_up(&self, edge: &Edge) {
        edge.connect().request("GET", &first_path(), "User-Agent: Mozilla/5.0 (X11)\r\n", "").is(302);
        self.target.redirects.update(|redirects| redirects + 1);
        sleep(Duration::from_secs(1));
    }

    /// How many clicks' details have been dropped since the last `settle`.
    pub fn details_dropped(&self) -> u64 {
        self.details_dropped.get() + details_dropped_by(&self.stack.edge)
    }

    /// The CPU time of the writer and of Postgres, including the processes that have ended.
    pub fn cpu_seconds(&self) -> [f64; 2] {
        let of_process = |pid: u32| {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
            let ticks: f64 = fields.skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
            ticks / rustix::param::clock_ticks_per_second() as f64
        };
        let postmaster = self.stack.postgres.process.as_ref().unwrap().pid();
        let postgres = descendants(postmaster).into_iter().map(|(pid, _)| pid).chain([postmaster]);
        [of_process(self.stack.writer.process.pid()), postgres.map(of_process).sum()]
    }

    /// Stands in for the writer being on another machine: it takes no processor time from the measurement.
    pub fn pause_writer(&self) {
        self.stack.writer.process.signal(Signal::STOP);
    }

    pub fn resume_writer(&self) {
        self.stack.writer.process.signal(Signal::CONT);
    }

    /// Does `work` while the writer runs but can store no clicks.
    pub fn with_clicks_held<T>(&self, work: impl FnOnce() -> T) -> T {
        self.resume_writer();
        // The writer claims each batch of clicks in one of these tables before it counts the batch.
        self.with_script("hold", "BEGIN; LOCK click_streams, click_batches; SELECT pg_sleep(3600)", work)
    }

    /// Does `work` while links arrive in the feed at 5,000 a second, and nothing else reaches Postgres. That stands in
    /// for the writer being on another machine: storing links through the API takes more than a core.
    pub fn with_only_links_arriving<T>(&self, work: impl FnOnce() -> T) -> T {
        let lock = i64::from_be_bytes(*b"caromrev");
        let arrivals = format!(
            "DO $$ DECLARE started timestamptz := now(); BEGIN FOR batch IN 2..99999 LOOP
                 PERFORM pg_advisory_xact_lock({lock}); {}; INSERT INTO feed_heads VALUES (nextval('revs'), 1); COMMIT;
                 PERFORM pg_sleep_until(started + batch * interval '50 ms');
             END LOOP; END $$",
            database::more_links_sql("batch", 250)
        );
        self.with_clicks_held(|| self.with_script("add", &arrivals, work))
    }

    /// Runs `sql` until `work` is done. `work` begins when the script first sleeps.
    fn with_script<T>(&self, name: &str, sql: &str, work: impl FnOnce() -> T) -> T {
        let (postgres, mut psql) = (&self.stack.postgres, Postgres::command("psql"));
        psql.args([&postgres.url(), "-c", sql]).env("PGAPPNAME", name);
        let _script = Process::start(&mut psql, postgres.dir.path().join(name));
        let session = format!("FROM pg_stat_activity WHERE application_name = '{name}'");
        wait_for("the script", || {
            postgres.sql(&format!("SELECT count(*) {session} AND wait_event = 'PgSleep'")) == "1"
        });

        let result = work();
        postgres.sql(&format!("SELECT pg_terminate_backend(pid) {session}"));
        result
    }

    /// Waits until the edge has sent all of its clicks, and they have been folded.
    pub fn wait_for_folds(&self) {
        let is_log_empty = || self.stack.postgres.sql("SELECT NOT EXISTS (SELECT FROM click_log ORDER BY id)") == "t";
        // A core keeps its clicks for up to a quarter of a second.
        sleep(Duration::from_secs(1));
        while self.stack.edge.metric("spool_bytes") > 0.0 || !is_log_empty() {
            sleep(Duration::from_secs(1));
        }
    }

    /// Lets the writer run again, and checks that Postgres ends up with exactly one click for each redirect.
    pub fn check_clicks(&self) {
        self.resume_writer();
        let (expected, mut stored) = (self.settled_clicks + self.target.redirects.get(), self.stack.clicks_stored());
        while stored < expected {
            let before = stored;
            wait_for("more clicks to arrive", || {
                sleep(Duration::from_secs(2));
                stored = self.stack.clicks_stored();
                stored > before
            });
        }
        assert_eq!(stored, expected, "clicks against redirects");
    }

    /// Gives the links a history of ten clicks each on average. Returns the links that got none.
    pub fn store_earlier_clicks(&mut self) -> Vec<Link> {
        self.check_clicks();
        let unclicked = database::fill_click_totals(&self.stack.postgres, self.count, 10 * self.count);
        self.stack.postgres.sql("CHECKPOINT");
        self.settled_clicks = self.stack.clicks_stored() - self.target.redirects.get();
        unclicked
    }

    /// Checks the clicks since the last call, and returns them.
    pub fn settle(&mut self) -> Clicks {
        self.restart_without_details();
        self.check_clicks();
        let clicks = Clicks { counted: self.target.redirects.take(), details_dropped: self.details_dropped.take() };
        self.settled_clicks += clicks.counted;
        clicks
    }
}

/// The path of the most popular link.
pub fn first_path() -> String {
    format!("/{}", Link(0).code())
}

fn details_dropped_by(edge: &Edge) -> u64 {
    edge.metric("click_details_dropped_total") as u64
}

//! A primary with a streaming replica, and the work that each has done.

use std::ops::Sub;

use super::shared_cluster::Keys;
use super::{Api, Client, Edge, Peer, Postgres, Writer, wait_for};

const STATEMENT_STATS: &str = "shared_preload_libraries=pg_stat_statements";

pub struct ReplicatedStack {
    /// The URLs that writers use. In the second pass, they lead to PgBouncer.
    pub primary_url: String,
    pub replica_url: String,
    pub primary: Postgres,
    pub replica: Postgres,
    _poolers: Vec<Peer>,
    keys: Keys,
}

impl ReplicatedStack {
    /// `prepare` runs on the migrated primary, before the replica is copied from it.
    pub fn start(settings: &[&str], prepare: impl FnOnce(&Postgres)) -> Self {
        let settings = [&[STATEMENT_STATS], settings].concat();
        let mut primary = Postgres::create();
        primary.restart(&settings);
        let keys = Keys::create(&primary.url());
        primary.sql("CREATE EXTENSION pg_stat_statements");
        prepare(&primary);

        // The replica is copied with these settings in its configuration.
        let conf = primary.cluster().join("postgresql.auto.conf");
        let lines = settings.iter().map(|setting| format!("{setting}\n"));
        std::fs::write(&conf, std::fs::read_to_string(&conf).unwrap() + &String::from_iter(lines)).unwrap();
        let replica = primary.standby();

        let mut poolers = Vec::new();
        let [primary_url, replica_url] = [&primary, &replica].map(|server| {
            if std::env::var_os("CAROM_TEST_PGBOUNCER").is_none() {
                return server.url().replace("carom@", "carom:secret@");
            }
            let (pooler, url) = server.pooler();
            poolers.push(pooler);
            url
        });
        Self { primary_url, replica_url, primary, replica, _poolers: poolers, keys }
    }

    /// A writer that is using the replica.
    pub fn writer(&self) -> Writer {
        let writer = Writer::start(&self.primary_url, &["--replica-url", &self.replica_url]);
        writer.wait_for_unusable_replicas(0);
        writer
    }

    pub fn edge(&self, writer: &Writer, args: &[&str]) -> Edge {
        Edge::launch(&[writer.address], &self.keys.edge, args).ready()
    }

    /// Holds no link that was made before it started, until the link is requested.
    pub fn bounded_edge(&self, writer: &Writer) -> Edge {
        self.edge(writer, &["--table-bytes-max", "1048576"])
    }

    pub fn as_admin(&self, writer: &Writer) -> Api {
        Api::new(writer.address, &self.keys.admin)
    }

    pub fn as_edge(&self, writer: &Writer) -> Api {
        Api::new(writer.address, &self.keys.edge)
    }

    /// Marks every link as indexed for search, so that no background job reads links while work is measured.
    pub fn skip_indexing(&self) {
        self.primary.sql("UPDATE installation SET indexed_rev = (SELECT max(rev) FROM feed_heads)");
    }
}

/// What statements have cost a server, by `pg_stat_statements`.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub statements: f64,
    /// Pages that they have read, whether from memory or from the disk.
    pub buffers: f64,
}

impl Work {
    pub fn of(server: &Postgres) -> Self {
        let sql = "SELECT coalesce(sum(calls), 0), coalesce(sum(shared_blks_hit + shared_blks_read), 0)
                   FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'";
        let row = server.sql(sql);
        let (statements, buffers) = row.split_once('|').unwrap();
        Self { statements: statements.parse().unwrap(), buffers: buffers.parse().unwrap() }
    }
}

impl Sub for Work {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { statements: self.statements - earlier.statements, buffers: self.buffers - earlier.buffers }
    }
}

impl Writer {
    /// The sum of the samples whose name and labels, after `carom_writer_`, begin with `prefix`.
    pub fn metric_sum(&self, prefix: &str) -> f64 {
        let text = Client::connect(self.admin).get("/metrics").body;
        let samples = text.lines().filter_map(|line| line.strip_prefix("carom_writer_")?.strip_prefix(prefix));
        samples.map(|sample| sample.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn reads_on_primary(&self, kind: &str) -> f64 {
        self.metric_sum(&format!(r#"reads_total{{kind="{kind}",server="primary""#))
    }

    pub fn reads_on_replicas(&self, kind: &str) -> f64 {
        self.metric_sum(&format!(r#"reads_total{{kind="{kind}",server="127."#))
    }

    #[track_caller]
    pub fn wait_for_unusable_replicas(&self, count: u32) {
        wait_for("the writer to judge its replicas", || self.metric_sum("replicas_unusable") == f64::from(count));
    }
}

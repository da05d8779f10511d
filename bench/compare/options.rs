//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
pub struct Options {
    /// Measure only these parts, and print their figures without writing the docs
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// With --only, rewrite those parts' sections of docs/performance.md
    #[arg(long, conflicts_with_all = ["rows", "no_peers"])]
    write: bool,
    /// Measure only these rows of the parts in --only
    #[arg(long, value_delimiter = ',', requires = "only")]
    rows: Vec<Row>,
    /// How many runs of each server to take the median of
    #[arg(long, default_value_t = 10, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub runs: usize,
    /// The length of each run, in seconds
    #[arg(long, default_value_t = 1.0)]
    pub seconds: f64,
    /// The length of the uniform run of `clicks`, in seconds. Each of its Zipf runs takes a fifteenth of this
    #[arg(long, default_value_t = 300.0)]
    pub click_seconds: f64,
    /// The number of links. The large table has ten times as many, and the limits on memory and disk scale with it
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = RangedU64ValueParser::<usize>::new().range(1000..))]
    pub links: usize,
    /// Another carom binary, whose edge joins the throughput, latency and rules comparisons, and the TLS one if it can. Its
    /// figures are printed, and never written to the docs. Keep it outside target/, which this build overwrites
    #[arg(long, value_name = "PATH", value_parser = existing_path)]
    pub baseline: Option<PathBuf>,
    /// Another nginx binary for the TLS comparison, besides the system's; repeatable
    #[arg(long, value_name = "PATH", env = "CAROM_BENCH_NGINX", value_delimiter = ',', value_parser = existing_path)]
    pub nginx: Vec<PathBuf>,
    /// Another caddy binary for the TLS comparison, besides the system's; repeatable
    #[arg(long, value_name = "PATH", env = "CAROM_BENCH_CADDY", value_delimiter = ',', value_parser = existing_path)]
    pub caddy: Vec<PathBuf>,
    /// Leave nginx, HAProxy and Caddy out of the TLS comparison
    #[arg(long, requires = "only")]
    pub no_peers: bool,
    /// Run only the floor server, on this address; the benchmark starts itself with this option
    #[arg(long, value_name = "ADDR")]
    pub floor: Option<SocketAddr>,
    /// Have the floor server speak TLS, with the certificate and the key in this file
    #[arg(long, value_name = "FILE", requires = "floor")]
    pub floor_pem: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn existing_path(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

/// They run in this order.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Throughput,
    Latency,
    /// More cores for the edge and for the generator; it takes at least four in all to show anything
    Sweep,
    /// HTTPS
    Tls,
    /// Ten million links
    Large,
    /// Ten million links, in less memory or on less disk than they take
    Memory,
    /// Storing clicks, and reports on them
    Clicks,
    /// With the writer and Postgres at work
    Stack,
    /// Sinks: their cost on an edge and on a writer, and the delay to a webhook
    Events,
    /// Links with rules, and prefixes. It comes last, because it adds them to the table
    Rules,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Row {
    /// tls: a full X25519 handshake for each click
    Full,
    /// tls: a full X25519MLKEM768 handshake for each click
    Mlkem,
    /// tls: a resumed handshake for each click
    Resumed,
    /// tls: no handshakes
    KeptAlive,
    /// tls: latency during a flood of handshakes
    Flood,
    /// tls: 10,000 domains, each with its certificate in a file
    Domains,
    /// tls: the same, with certificates from ACME
    AcmeDomains,
    /// tls: the memory of an idle connection
    Idle,
    /// memory: a full copy that is larger than memory
    FullCopy,
    /// memory: an edge with --table-bytes-max
    Bounded,
    /// memory: that edge's memory and disk, by the number of links
    Footprint,
    /// clicks: the cost of storing clicks that are spread over all the links
    Uniform,
    /// clicks: the whole stack against the edge alone
    Zipf,
    /// clicks: how long reports take
    Reports,
}

impl Part {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }

    pub fn needs_large_table(self) -> bool {
        matches!(self, Self::Large | Self::Memory)
    }
}

impl Row {
    fn part(self) -> Part {
        match self {
            Self::FullCopy | Self::Bounded | Self::Footprint => Part::Memory,
            Self::Uniform | Self::Zipf | Self::Reports => Part::Clicks,
            _ => Part::Tls,
        }
    }
}

impl Options {
    pub fn parts(&self, cores: usize) -> anyhow::Result<Vec<Part>> {
        for part in self.rows.iter().map(|row| row.part()) {
            ensure!(self.only.contains(&part), "--rows names a row of `{}`, which --only leaves out", part.name());
        }
        let is_wanted =
            |part: &Part| self.only.contains(part) || self.only.is_empty() && (*part != Part::Sweep || cores >= 4);
        Ok(Part::value_variants().iter().copied().filter(is_wanted).collect())
    }

    pub fn wants(&self, row: Row) -> bool {
        self.rows.is_empty() || self.rows.contains(&row)
    }

    pub fn writes_docs(&self) -> bool {
        self.write || self.only.is_empty()
    }
}

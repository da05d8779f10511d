//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use carom::config::{Cores, Secret, parse_duration};
use carom::link::PublicUrl;
use clap::{ArgGroup, Parser, ValueEnum, value_parser};

/// Loads an HTTP redirector, and checks every status and Location
#[derive(Parser)]
#[command(name = "carom-loadgen", version, after_help = EXAMPLES, group = ArgGroup::new("source").multiple(false))]
pub struct Options {
    /// The server to load, over http or https
    #[arg(long, value_name = "URL", env = "CAROM_URL", default_value = "http://127.0.0.1:8080")]
    pub url: PublicUrl,

    /// The API key, needed for --seed and --creates
    #[arg(long, env = "CAROM_KEY", hide_env_values = true)]
    pub key: Option<Secret>,

    /// Create this many links through Carom's API, and then request them
    #[arg(long, value_name = "N", group = "source", value_parser = value_parser!(u32).range(1..))]
    pub seed: Option<u32>,

    /// Request the links listed in this file, whose lines are CODE DESTINATION [STATUS]
    #[arg(long, value_name = "FILE", group = "source")]
    pub links: Option<PathBuf>,

    /// Append every link that the server acknowledges to this file, in the format that --links reads
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,

    /// How to pick the link for each request
    #[arg(long, value_enum, default_value_t = Mix::Zipf)]
    pub mix: Mix,

    /// The exponent of the Zipf mix
    #[arg(long, value_name = "S", default_value_t = 1.0, value_parser = non_negative)]
    pub zipf_s: f64,

    /// How many different visitors take turns. With more than 100, their browsers' versions and referrers vary widely
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    pub visitors: u32,

    /// The share of requests for codes that do not exist, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    pub misses: f64,

    /// The share of requests that create a link
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    pub creates: f64,

    /// The share of requests after which their connection is replaced; 1 gives each request its own
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    pub reconnect: f64,

    /// The number of connections, in total over all cores
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub connections: u32,

    /// Send one request on each connection, and then keep it open and silent until --duration ends
    #[arg(long, conflicts_with_all = ["reconnect", "pipeline", "rate"])]
    pub idle: bool,

    /// Requests sent together on a connection; browsers send 1
    #[arg(long, value_name = "DEPTH", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub pipeline: u16,

    /// Send this many requests per second, and measure latency from when each was due [default: as fast as possible]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,

    /// How long to send requests, such as 10s or 2m. With 0, only --seed runs
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    pub duration: Duration,

    /// Leave this first part of the run out of the latencies; its responses are still checked and counted
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub warm_up: Option<Duration>,

    /// The cores to run on, as 0,2-5 [default: all that are allowed]
    #[arg(long, value_name = "LIST")]
    pub cores: Option<Cores>,

    /// Poll without sleeping, for when the generator has its cores to itself
    #[arg(long)]
    pub spin: bool,

    /// The Host header to send, and with https the name to ask for and verify [default: the host of --url]
    #[arg(long)]
    pub host: Option<String>,

    /// A file with a host on each line. New connections take them in turn, as their --host
    #[arg(long, value_name = "FILE", conflicts_with = "host")]
    pub hosts: Option<PathBuf>,

    /// A PEM file with the CAs to trust [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,

    /// Offer only this key exchange [default: both, and P-256 and P-384, as browsers do]
    #[arg(long, value_enum, value_name = "GROUP", ignore_case = true)]
    pub key_exchange: Option<KeyExchange>,

    /// Resume the TLS session of the connection that a new one replaces [default: every handshake is full]
    #[arg(long)]
    pub resume: bool,

    /// A process of the server, on this machine, whose CPU time after the warm-up is reported; repeatable
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub server_pid: Vec<u32>,

    /// The status to expect for a link whose line in --links gives none
    #[arg(long, default_value_t = 302)]
    pub status: u16,

    /// Compare only this many bytes at the start of each Location with the link's destination, for links whose rules
    /// give several [default: the whole Location]
    #[arg(long, value_name = "N")]
    pub location_bytes: Option<usize>,

    /// The status to expect for a code that does not exist
    #[arg(long, value_name = "STATUS", default_value_t = 404)]
    pub miss_status: u16,

    /// Count 503s and broken connections, but do not fail for them
    #[arg(long)]
    pub allow_outages: bool,

    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

const EXAMPLES: &str = "Examples:
  CAROM_KEY=$(cat DATA_DIR/admin.key) carom-loadgen --seed 1000000 --save links.txt
  carom-loadgen --links links.txt --pipeline 16 --cores 1
  carom-loadgen --links links.txt --rate 20000 --misses 0.01 --json
  carom-loadgen --links links.txt --url https://localhost:8443 --ca ca.pem --reconnect 1";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mix {
    /// The link of rank n is picked in proportion to 1/n^s
    Zipf,
    /// Every link is equally likely
    Uniform,
    /// Only the first link
    #[value(alias = "one-link")]
    One,
    /// Every link once, and then stop; it fails if --duration ends first
    Each,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum KeyExchange {
    X25519,
    X25519mlkem768,
}

fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a number that is 0 or more")
}

fn share(text: &str) -> Result<f64, &'static str> {
    non_negative(text).ok().filter(|&share| share <= 1.0).ok_or("give a share from 0 to 1, such as 0.01")
}

impl Options {
    pub fn check(&self) -> Result<(), &'static str> {
        if !self.url.is_https() && (self.ca.is_some() || self.key_exchange.is_some() || self.resume) {
            Err("--ca, --key-exchange and --resume need an https --url")
        } else if self.misses + self.creates > 1.0 {
            Err("--misses and --creates add up to more than 1")
        } else if self.warm_up.is_some_and(|warm_up| warm_up >= self.duration) {
            Err("--warm-up is part of --duration, and must be shorter")
        } else if self.seed.is_none() && self.links.is_none() && self.misses + self.creates < 1.0 {
            Err("there are no links to follow; give --seed N or --links FILE")
        } else if self.key.is_none() && (self.seed.is_some() || self.creates > 0.0) {
            Err("creating links needs a key; set CAROM_KEY")
        } else {
            Ok(())
        }
    }
}

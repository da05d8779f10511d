//! `carom-loadgen`: loads any HTTP redirector, a thread and an io_uring to a core, and checks every answer.

mod links;
mod reply;
mod report;
mod requests;
mod seed;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use carom::config::{Cores, Secret, parse_duration, pin_this_thread};
use carom::link::PublicUrl;
use clap::error::ErrorKind;
use clap::{ArgGroup, CommandFactory, Parser, ValueEnum, value_parser};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use links::Links;
use report::{Counts, Report};

/// Loads an HTTP redirector, and checks every status and Location
#[derive(Parser)]
#[command(name = "carom-loadgen", version, after_help = EXAMPLES, group = ArgGroup::new("source").multiple(false))]
pub struct Options {
    /// The server; plain HTTP
    #[arg(long, value_name = "URL", env = "CAROM_URL", default_value = "http://127.0.0.1:8080")]
    url: PublicUrl,

    /// The key for --seed and --creates
    #[arg(long, env = "CAROM_KEY", hide_env_values = true)]
    key: Option<Secret>,

    /// Create this many links through Carom's API, and follow those
    #[arg(long, value_name = "N", group = "source", value_parser = value_parser!(u32).range(1..))]
    seed: Option<u32>,

    /// Follow the links in a file, whose lines are CODE DESTINATION [STATUS]
    #[arg(long, value_name = "FILE", group = "source")]
    links: Option<PathBuf>,

    /// Append every link that the server acknowledges to this file, in that form
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// How links are picked
    #[arg(long, value_enum, default_value_t = Mix::Zipf)]
    mix: Mix,

    /// The exponent of the Zipf mix
    #[arg(long, value_name = "S", default_value_t = 1.0, value_parser = non_negative)]
    zipf_s: f64,

    /// The share of requests for codes that do not exist, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    misses: f64,

    /// The share of requests that create a link
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    creates: f64,

    /// The share of requests after which their connection is replaced; 1 gives each request its own
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    reconnect: f64,

    /// Connections, over all cores
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    connections: u32,

    /// Requests sent together on a connection; browsers send 1
    #[arg(long, value_name = "DEPTH", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pipeline: u16,

    /// Requests a second, with latency taken from each one's intended send time [default: flat out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,

    /// How long to send, as 10s or 2m, or in seconds; 0 only seeds
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    duration: Duration,

    /// Leave this first part of the run out of the latencies; its answers are still checked and counted
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    warm_up: Option<Duration>,

    /// The cores to run on, as 0,2-5 [default: all that are allowed]
    #[arg(long, value_name = "LIST")]
    cores: Option<Cores>,

    /// Poll without sleeping, for when the generator has its cores to itself
    #[arg(long)]
    spin: bool,

    /// The Host field [default: the URL's]
    #[arg(long)]
    host: Option<String>,

    /// The status of a link whose line gives none
    #[arg(long, default_value_t = 302)]
    status: u16,

    /// The status of a miss
    #[arg(long, value_name = "STATUS", default_value_t = 404)]
    miss_status: u16,

    /// Count 503s and broken connections, but do not fail for them
    #[arg(long)]
    allow_outages: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  CAROM_KEY=$(cat DATA_DIR/admin.key) carom-loadgen --seed 1000000 --save links.txt
  carom-loadgen --links links.txt --pipeline 16 --cores 1
  carom-loadgen --links links.txt --rate 20000 --misses 0.01 --json";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mix {
    /// The link of rank n is picked in proportion to 1/n^s
    Zipf,
    Uniform,
    /// Only the first link
    #[value(alias = "one-link")]
    One,
    /// Every link once, and then stop; it fails if --duration ends first
    Each,
}

/// What the threads share while they run.
#[derive(Default)]
pub struct Live {
    answers: AtomicU64,
    /// Set by SIGINT or SIGTERM: send no more, and report.
    stop: std::sync::Arc<AtomicBool>,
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
    fn check(&self) -> Result<(), &'static str> {
        if self.url.url().scheme() != "http" {
            Err("--url must be plain http")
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

fn main() -> ExitCode {
    let options = Options::parse();
    if let Err(mistake) = options.check() {
        Options::command().error(ErrorKind::ArgumentConflict, mistake).exit();
    }
    run(&options).unwrap_or_else(|error| {
        eprintln!("carom-loadgen: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let cores = Cores::choose(options.cores.as_ref())?;
    pin_this_thread(cores.numbers())?;
    let saved = links::Saved::open(options.save.as_deref())?;
    let links = match (&options.links, options.seed) {
        (Some(file), _) => Links::read(file, options.status)?,
        (None, Some(count)) => seed::seed(options, count as usize, &saved)?,
        (None, None) => Links::default(),
    };
    if options.duration.is_zero() {
        return Ok(ExitCode::SUCCESS);
    }
    let report = Report::new(options, load(options, &cores, &links, &saved)?, links.len());
    report.print(options.json)?;
    Ok(if report.passes(options) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn load(options: &Options, cores: &Cores, links: &Links, saved: &links::Saved) -> anyhow::Result<Vec<Counts>> {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )?;
    let address = options.url.url().socket_addrs(|| None).with_context(|| format!("cannot resolve {}", options.url))?;
    let address = std::net::TcpStream::connect(&*address)
        .and_then(|probe| probe.peer_addr())
        .with_context(|| format!("cannot connect to {}", options.url))?;
    let live = Live::default();
    for signal in [libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register(signal, live.stop.clone())?;
    }
    let cores = &cores.numbers()[..cores.numbers().len().min(options.connections as usize)];
    std::thread::scope(|scope| {
        let start = |(number, &core): (usize, &usize)| {
            let job = worker::Job { options, links, saved, live: &live, address, number, of: cores.len() };
            scope.spawn(move || pin_this_thread(&[core]).and_then(|()| worker::run(job)))
        };
        let workers: Vec<_> = cores.iter().enumerate().map(start).collect();
        let bar = progress_bar(options.duration.as_millis() as u64, "{bar:30} {elapsed} {msg}");
        while !bar.is_hidden() && !workers.iter().all(|worker| worker.is_finished()) {
            std::thread::sleep(Duration::from_millis(200));
            let answers = live.answers.load(Ordering::Relaxed);
            bar.set_position(bar.elapsed().as_millis() as u64);
            bar.set_message(format!(
                "{} answers, {}/s",
                HumanCount(answers),
                HumanCount((answers as f64 / bar.elapsed().as_secs_f64()) as u64)
            ));
        }
        bar.finish_and_clear();
        workers.into_iter().map(|worker| worker.join().expect("a worker does not panic")).collect()
    })
}

/// Drawn on stderr, if that is a terminal.
fn progress_bar(len: u64, template: &str) -> ProgressBar {
    ProgressBar::new(len).with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

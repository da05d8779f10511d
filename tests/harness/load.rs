//! The load generator, running beside a test and checking every answer.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{LOADGEN, Process, Signal, TempDir, Value, command, run, scratch, wait_for};

/// Links that a server has acknowledged.
pub struct Links {
    pub file: PathBuf,
    key: String,
    dir: TempDir,
    loads: AtomicUsize,
}

pub struct Load(Process);

impl Links {
    pub fn seed(address: SocketAddr, key: &str, count: usize) -> Self {
        let dir = scratch();
        let links = Self { file: dir.path().join("links"), key: key.into(), dir, loads: AtomicUsize::new(0) };
        links.add(address, count);
        links
    }

    pub fn add(&self, address: SocketAddr, count: usize) {
        run(self.loadgen(address, &["--duration", "0", "--seed", &count.to_string(), "--save"]).arg(&self.file))
            .success();
    }

    /// Each one's path and destination.
    pub fn all(&self) -> Vec<(String, String)> {
        let text = std::fs::read_to_string(&self.file).unwrap();
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(code, long_url)| (format!("/{code}"), long_url.into()))
            .collect()
    }

    /// Uses HTTPS if `args` name a CA.
    fn loadgen(&self, address: SocketAddr, args: &[&str]) -> Command {
        let scheme = if args.contains(&"--ca") { "https" } else { "http" };
        let mut loadgen = command(LOADGEN, &["--json", "--cores", "0", "--url", &format!("{scheme}://{address}")]);
        loadgen.args(args).env("CAROM_KEY", &self.key);
        loadgen
    }

    /// Follows them at a modest rate until it is stopped. Links that it creates join them.
    pub fn load(&self, address: SocketAddr, args: &[&str]) -> Load {
        let mut loadgen = self.loadgen(
            address,
            &[&["--duration", "1h", "--rate", "500", "--connections", "16", "--mix", "uniform"], args].concat(),
        );
        loadgen.arg("--links").arg(&self.file).arg("--save").arg(&self.file);
        let process = Process::start(
            &mut loadgen,
            self.dir.path().join(format!("load-{}.log", self.loads.fetch_add(1, Ordering::Relaxed))),
        );
        // Its worker thread starts once it has connected and can take a signal.
        wait_for("the load to begin", || {
            std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().count() > 1
        });
        Load(process)
    }

    /// Follows every one, each of which must lead where it should, and returns how many there are.
    #[track_caller]
    pub fn check(&self, address: SocketAddr) -> u64 {
        let report = run(self
            .loadgen(address, &["--mix", "each", "--duration", "10m", "--connections", "16", "--links"])
            .arg(&self.file))
        .success();
        report.parse::<Value>().unwrap()["redirects"].as_u64().unwrap()
    }
}

impl Load {
    /// Stops it, and gives its counts by name. No answer may have been wrong.
    #[track_caller]
    pub fn finish(mut self) -> impl Fn(&str) -> u64 {
        assert!(self.0.stop(Signal::INT).success(), "{}", self.0.log());
        let report: Value = self.0.log().parse().unwrap();
        move |name| report[name].as_u64().unwrap()
    }
}

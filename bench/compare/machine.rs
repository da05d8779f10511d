//! The cores that the servers and the load generator run on, and how long each measurement is.

use std::path::Path;
use std::process::Command;

use carom::config::Cores;

use crate::harness::command;
use crate::options::Options;

pub struct Machine {
    pub cores: Vec<usize>,
    /// The core that every server is pinned to.
    pub server: String,
    /// The core that the load generator is pinned to.
    pub client: String,
    pub runs: usize,
    pub seconds: f64,
}

impl Machine {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let cores = Cores::choose(None)?.numbers().to_vec();
        anyhow::ensure!(cores.len() >= 2, "the comparison needs two cores: one for the server and one for the load");
        let (server, client) = (cores[0].to_string(), cores[cores.len() - 1].to_string());
        Ok(Self { cores, server, client, runs: options.runs, seconds: options.seconds })
    }

    /// Its cores, processor and kernel.
    pub fn describe(&self) -> String {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let kernel = release.split('-').next().unwrap_or_default();
        format!("{} cores of an {}, Linux {kernel}", self.cores.len(), model.unwrap_or_default().1)
    }

    pub fn on_server_core(&self, binary: impl AsRef<Path>) -> Command {
        let mut pinned = command("taskset", &["-c", &self.server]);
        pinned.arg(binary.as_ref());
        pinned
    }
}

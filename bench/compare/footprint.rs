//! What an edge costs when it is not redirecting: disk, memory, idle time and the time to restart.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::harness::{Client, Edge, Signal};
use crate::load::{median, with_threads};
use crate::servers::first_path;

fn files(edge: &Edge) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(edge.data("table")).unwrap().map(|entry| entry.unwrap().path())
}

pub fn table_bytes(edge: &Edge) -> f64 {
    files(edge).map(|file| file.metadata().unwrap().len() as f64).sum()
}

/// The most disk that the edge's table took during `work`, sampled 20 times a second.
pub fn peak_disk_bytes<T>(edge: &Edge, work: impl FnOnce() -> T) -> (T, f64) {
    let table = edge.data("table");
    let sample = |done: &AtomicBool| {
        let mut peak = 0;
        while !done.load(Ordering::Relaxed) {
            peak = peak.max(disk_bytes(&table));
            std::thread::sleep(Duration::from_millis(50));
        }
        peak
    };
    let (result, peaks) = with_threads(1, sample, work);
    (result, peaks[0] as f64)
}

/// Of a file, or of a directory with all that it holds. Files may come and go meanwhile.
fn disk_bytes(path: &Path) -> u64 {
    let Ok(metadata) = path.metadata() else { return 0 };
    let entries = metadata.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    metadata.blocks() * 512 + entries.map(|entry| disk_bytes(&entry.path())).sum::<u64>()
}

/// The most memory that the edge has had resident, including its mapped table.
pub fn peak_memory_bytes(edge: &Edge) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", edge.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// The number of slots in each shard's index.
pub fn index_slots(edge: &Edge) -> Vec<u64> {
    let mut indexes: Vec<PathBuf> =
        files(edge).filter(|file| file.extension().is_some_and(|kind| kind == "index")).collect();
    indexes.sort();
    indexes.iter().map(|file| file.metadata().unwrap().len() / 8).collect()
}

pub fn heap_bytes(edge: &Edge) -> f64 {
    edge.process.heap_bytes() as f64
}

/// The memory for each of 10,000 connections that have had one answer, and the share of a core while they sit idle.
pub fn idle(edge: &Edge) -> (f64, f64) {
    const CONNECTIONS: usize = 10_000;
    let path = first_path();
    let before = heap_bytes(edge);
    let mut clients: Vec<Client> = (0..CONNECTIONS).map(|_| edge.connect()).collect();
    clients.iter_mut().for_each(|client| drop(client.request("HEAD", &path, "", "").is(302)));
    let bytes_each = (heap_bytes(edge) - before) / CONNECTIONS as f64;
    let (started, seconds_before) = (Instant::now(), edge.process.cpu_seconds());
    std::thread::sleep(Duration::from_secs(5));
    (bytes_each, (edge.process.cpu_seconds() - seconds_before) / started.elapsed().as_secs_f64())
}

/// Seconds from starting the process until `visit` has had its redirect, after a `kill -9`.
pub fn restart_seconds(edge: &mut Edge, rounds: usize, visit: impl Fn(&Edge)) -> f64 {
    // Time for the cores to hand on their last clicks, which a kill would lose.
    std::thread::sleep(Duration::from_secs(1));
    median((0..rounds).map(|_| {
        edge.process.kill();
        let started = Instant::now();
        edge.restart();
        visit(edge);
        started.elapsed().as_secs_f64()
    }))
}

/// A cgroup, below our own, with a limit on memory.
pub struct MemoryLimit(PathBuf);

impl MemoryLimit {
    pub fn new(bytes: u64) -> std::io::Result<Self> {
        let own = carom::config::memory_cgroup().ok_or(std::io::ErrorKind::Unsupported)?;
        let group = Self(own.parent().unwrap().join(format!("carom-bench-{}", std::process::id())));
        fs::create_dir(&group.0)?;
        fs::write(group.0.join(own.file_name().unwrap()), bytes.to_string())?;
        Ok(group)
    }

    /// Restarts the edge inside the cgroup, with none of its table in memory.
    pub fn confine(&self, edge: &mut Edge) {
        edge.process.stop(Signal::TERM);
        // Only clean pages can be dropped.
        rustix::fs::sync();
        for file in files(edge) {
            rustix::fs::fadvise(fs::File::open(file).unwrap(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
        }
        let enter = |group: &Path| fs::write(group.join("cgroup.procs"), std::process::id().to_string()).unwrap();
        enter(&self.0);
        edge.restart();
        enter(self.0.parent().unwrap());
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

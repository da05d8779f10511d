//! The CPU time that a server on this machine takes for its responses.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use anyhow::Context;
use serde::Serialize;

use crate::options::Options;

/// What happened from the end of the warm-up until sending stopped.
#[derive(Serialize)]
pub struct Usage {
    pub seconds: f64,
    pub responses: u64,
    pub cpu_seconds: f64,
}

/// Call it as the run starts. `finished` disconnects if the run ends early.
pub fn measure(options: &Options, responses: &AtomicU64, finished: Receiver<()>) -> anyhow::Result<Usage> {
    let run_started = Instant::now();
    let _ = finished.recv_timeout(options.warm_up.unwrap_or_default());
    let before_ns = thread_times_ns(&options.server_pid)?;
    let (started, responses_before) = (Instant::now(), responses.load(Ordering::Relaxed));

    let _ = finished.recv_timeout(options.duration.saturating_sub(run_started.elapsed()));
    let mut cpu_ns = 0;
    for (thread, ns) in thread_times_ns(&options.server_pid)? {
        cpu_ns += ns.saturating_sub(before_ns.get(&thread).copied().unwrap_or(0));
    }
    Ok(Usage {
        seconds: started.elapsed().as_secs_f64(),
        responses: responses.load(Ordering::Relaxed) - responses_before,
        cpu_seconds: cpu_ns as f64 / 1e9,
    })
}

/// How long each thread of these processes has run, in user space and in the kernel.
pub fn thread_times_ns(pids: &[u32]) -> anyhow::Result<HashMap<PathBuf, u64>> {
    let mut times = HashMap::new();
    for pid in pids {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
            .with_context(|| format!("cannot find the process of --server-pid {pid}"))?;
        for thread in threads.flatten().map(|thread| thread.path()) {
            // The thread may have just ended.
            let Ok(stat) = std::fs::read_to_string(thread.join("schedstat")) else { continue };
            times.insert(thread, stat.split(' ').next().unwrap_or_default().parse()?);
        }
    }
    Ok(times)
}

//! The edge: it answers redirects from its own table, and holds no database credentials.
//!
//! `serving` is what runs on each core's loop and may never block. `control` is everything that waits.
//! They meet only in `shared`.

mod control;
mod domains;
mod gate;
mod listen;
pub mod serving;
mod shared;
mod stats;

use std::sync::Arc;

use anyhow::Context;

use crate::clicks::Spool;
use crate::config::{Cores, DataDir, EdgeSettings, Endpoint, FrontSettings, Secret, pin_this_thread};
use crate::table::Table;
pub use listen::probe_address;
pub use shared::Shared;

pub struct Config {
    pub settings: EdgeSettings,
    pub front: FrontSettings,
    pub data_dir: DataDir,
    pub writers: Vec<Endpoint>,
    pub key: Secret,
}

/// Runs an edge until SIGTERM or SIGINT. The calling thread becomes its control thread.
pub fn run(config: Config) -> anyhow::Result<()> {
    let Config { settings, data_dir, .. } = &config;
    let cores = Cores::choose(settings.cores.as_ref())?;
    pin_this_thread(cores.numbers())?;
    let _lock = data_dir.lock("edge")?;
    let limits = serving::Limits::new(settings, cores.numbers().len())?;
    let listeners = listen::bind_all(&settings.listen, cores.numbers().len())?;
    let opened = Table::open(&data_dir.table())?;
    let spool = Spool::open(&data_dir.spool(), settings.spool_bytes_max)
        .with_context(|| format!("cannot open the click spool in {}", data_dir.spool().display()))?;
    let (shared, calls) = Shared::new(
        opened.table.clone(),
        opened.manifest.get(),
        config.front.clone(),
        cores.numbers().len(),
        limits.parked_max,
    )?;
    let shared = Arc::new(shared);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    runtime.block_on(async {
        let control = control::Control::start(&config, &cores, shared.clone(), opened, spool, calls).await?;
        let loops = serving::start(&shared, &cores, settings.io, limits, listeners)?;
        control.run(loops).await
    })
}

/// Starts a named thread. The process ends if any thread panics, so a handle's `join` cannot fail.
fn spawn<T: Send + 'static>(
    name: String,
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<std::thread::JoinHandle<T>> {
    std::thread::Builder::new().name(name).spawn(work).context("cannot start a thread")
}

//! Keeping the table within the memory that there is: all of it while it fits, and otherwise its popular records.
//!
//! `plan` divides the memory. `controller` applies the plan as the table and the free memory change, and `warmer` fills
//! a new record cache from the disk. Those two have a thread each, so that no wait for the disk delays giving memory back.

mod controller;
mod plan;
mod warmer;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use super::shared::Shared;
use super::threads::spawn;
use controller::Controller;

/// Call this before the loops start, so that they never read a table that is not in memory.
pub fn start(shared: &Arc<Shared>, table_dir: PathBuf) -> anyhow::Result<()> {
    let (request_warming, requests) = mpsc::sync_channel(1);
    let controller = Controller::new(shared.clone(), &table_dir, request_warming)?;
    spawn("memory".into(), move || controller.run())?;

    let shared = shared.clone();
    spawn("warmer".into(), move || warmer::run(&shared, &table_dir, &requests))?;
    Ok(())
}

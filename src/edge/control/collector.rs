//! The thread that moves tallies from the cores' rings to the spool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::shipper::Shipper;
use crate::clicks::{Appender, Rows};
use crate::edge::Shared;
use crate::trouble::Trouble;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Collector {
    thread: JoinHandle<()>,
    stopping: Arc<AtomicBool>,
}

impl Collector {
    pub fn start(shared: Arc<Shared>, mut appender: Appender, shipper: Arc<Shipper>) -> anyhow::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let thread = crate::edge::spawn("clicks".into(), {
            let (shared, stopping) = (shared.clone(), stopping.clone());
            move || {
                let mut trouble = Trouble::new("spool clicks");
                loop {
                    let is_last = stopping.load(Ordering::Acquire);
                    while collect(&shared, &mut appender, &mut trouble) {
                        shipper.note_append();
                    }
                    if is_last {
                        return;
                    }
                    std::thread::park();
                }
            }
        })?;
        shared.collector.set(thread.thread().clone()).expect("there is one collector");
        Ok(Self { thread, stopping })
    }

    /// Spools what the rings still hold, and ends the thread.
    pub fn stop(self) {
        self.stopping.store(true, Ordering::Release);
        self.thread.thread().unpark();
        self.thread.join().expect("no thread panics");
    }
}

/// Takes a tally from each core that has one, and says whether any did.
fn collect(shared: &Shared, appender: &mut Appender, trouble: &mut Trouble) -> bool {
    let mut took_any = false;
    for core in &shared.cores {
        let Some(mut rows) = core.full_tallies.pop() else { continue };
        // While this waits the ring fills and the cores keep adding, which loses fewer clicks than giving up would.
        while trouble.note(appender.append(Rows(&rows)).map_err(Into::into)).is_none() {
            if !shared.stage().accepts() {
                shared.clicks_dropped.fetch_add(Rows(&rows).map(|row| row.clicks).sum(), Ordering::Relaxed);
                break;
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        rows.clear();
        core.empty_tallies.push(rows).expect("the ring has a place for every tally");
        took_any = true;
    }
    took_any
}

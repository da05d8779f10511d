//! The thread that moves tallies and sightings from the cores' rings to the spool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::describer::Describer;
use super::shipper::Shipper;
use crate::clicks::{Appender, Rows};
use crate::edge::Shared;
use crate::trouble::Trouble;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Details are spooled with the next tally, or after this long without one.
const QUIET_TIME: Duration = Duration::from_millis(400);

pub struct Collector {
    thread: JoinHandle<()>,
    stopping: Arc<AtomicBool>,
}

impl Collector {
    pub fn start(shared: Arc<Shared>, mut appender: Appender, shipper: Arc<Shipper>) -> anyhow::Result<Self> {
        let (stopping, mut describer) = (Arc::new(AtomicBool::new(false)), Describer::new(shared.clone())?);
        let thread = crate::edge::spawn("clicks".into(), {
            let (shared, stopping) = (shared.clone(), stopping.clone());
            move || {
                let (mut trouble, mut is_quiet) = (Trouble::new("spool clicks"), false);
                loop {
                    let is_last = stopping.load(Ordering::Acquire);
                    while collect(&shared, &mut appender, &mut describer, &mut trouble) {
                        shipper.note_append();
                    }
                    if (is_last || is_quiet) && spool_details(&shared, &mut appender, &mut describer) {
                        shipper.note_append();
                    }
                    if is_last {
                        return;
                    }
                    let since = Instant::now();
                    if describer.rows.is_empty() {
                        std::thread::park()
                    } else {
                        std::thread::park_timeout(QUIET_TIME)
                    }
                    is_quiet = since.elapsed() >= QUIET_TIME;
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

/// Says whether there were any. Unlike totals, they are not worth waiting for.
fn spool_details(shared: &Shared, appender: &mut Appender, describer: &mut Describer) -> bool {
    let rows = Rows(&describer.rows);
    if rows.0.is_empty() {
        return false;
    }
    if !appender.has_room_for_details(rows.0.len()) || appender.append(rows.clone()).is_err() {
        shared.details_dropped.fetch_add(rows.count() as u64, Ordering::Relaxed);
    }
    describer.rows.clear();
    true
}

/// Takes the sightings and a tally from each core, and says whether it spooled anything.
fn collect(shared: &Shared, appender: &mut Appender, describer: &mut Describer, trouble: &mut Trouble) -> bool {
    let mut took_any = false;
    for (number, core) in shared.cores.iter().enumerate() {
        // A core sends its sightings before the tally that counts them.
        let tally = core.full_tallies.pop();
        describer.take_from(number, appender.has_room_for_details(describer.rows.len()));
        if tally.is_some() || describer.is_full() {
            took_any |= spool_details(shared, appender, describer);
        }
        let Some(mut rows) = tally else { continue };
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

//! The thread that moves tallies and sightings from the cores' rings to the spools.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::describer::Describer;
use super::shipper::Shipper;
use crate::clicks::{Appender, Rows, sorted_batches};
use crate::edge::Shared;
use crate::trouble::Trouble;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that details stay in memory.
const DETAILS_WAIT: Duration = Duration::from_millis(250);

/// The way from here to a writer, for one kind of batch.
pub struct Outlet {
    pub appender: Appender,
    pub shipper: Arc<Shipper>,
}

impl Outlet {
    fn append(&mut self, batches: &[u8]) -> anyhow::Result<()> {
        self.appender.append(batches)?;
        self.shipper.note_append();
        Ok(())
    }
}

pub struct Collector {
    thread: JoinHandle<()>,
    stopping: Arc<AtomicBool>,
}

struct Work {
    shared: Arc<Shared>,
    describer: Describer,
    totals: Outlet,
    details: Outlet,
    trouble: Trouble,
}

impl Collector {
    pub fn start(shared: Arc<Shared>, totals: Outlet, details: Outlet) -> anyhow::Result<Self> {
        let (describer, trouble) = (Describer::new(&shared.front)?, Trouble::new("spool clicks"));
        let work = Work { shared: shared.clone(), describer, totals, details, trouble };
        let stopping = Arc::new(AtomicBool::new(false));
        let thread = crate::edge::spawn("clicks".into(), {
            let stopping = stopping.clone();
            move || work.run(&stopping)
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

impl Work {
    fn run(mut self, stopping: &AtomicBool) {
        let mut details_due = Instant::now();
        loop {
            let is_last = stopping.load(Ordering::Acquire);
            let (cores, mut took_any) = (self.shared.cores.len(), false);
            // Every core's totals go before each buffer of sightings, which is slow if all its agents are new.
            for core in 0..cores {
                (0..cores).for_each(|core| took_any |= self.take_tally(core));
                took_any |= self.take_sightings(core);
            }
            let is_over = is_last && !took_any;
            if !self.describer.is_empty() && (is_over || self.describer.is_full() || details_due <= Instant::now()) {
                self.spool_details();
                details_due = Instant::now() + DETAILS_WAIT;
            }
            match (is_over, took_any) {
                (true, _) => return,
                (_, true) => {}
                _ if self.describer.is_empty() => std::thread::park(),
                _ => std::thread::park_timeout(details_due.saturating_duration_since(Instant::now())),
            }
        }
    }

    fn take_tally(&mut self, core: usize) -> bool {
        let mailbox = &self.shared.cores[core];
        let Some(mut rows) = mailbox.full_tallies.pop() else { return false };
        let batches = sorted_batches(Rows(&rows));
        // While this waits the ring fills and the cores keep adding, which loses fewer clicks than giving up would.
        while self.trouble.note(self.totals.append(&batches)).is_none() {
            if !self.shared.stage().accepts() {
                self.shared.clicks_dropped.fetch_add(Rows(&rows).map(|row| row.clicks).sum(), Ordering::Relaxed);
                break;
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        rows.clear();
        mailbox.empty_tallies.push(rows).expect("the ring has a place for every tally");
        true
    }

    fn take_sightings(&mut self, core: usize) -> bool {
        let mailbox = &self.shared.cores[core];
        let Some(mut sightings) = mailbox.full_sightings.pop() else { return false };
        self.describer.describe(&sightings);
        sightings.clear();
        mailbox.empty_sightings.push(sightings).expect("the ring has a place for every buffer");
        true
    }

    /// Unlike totals, they are not worth waiting for.
    fn spool_details(&mut self) {
        let (batches, clicks) = self.describer.take();
        if self.details.append(&batches).is_err() {
            self.shared.details_dropped.fetch_add(clicks, Ordering::Relaxed);
        }
    }
}

//! The two threads that move clicks from the cores to the spools: one for totals and one for details. They are separate
//! because classifying details can be slow, and a total that is still in memory is lost if the process dies.
//!
//! The thread for details also fills the sinks' spools, so that a core records each click only once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::clock::WriterClock;
use super::enricher::ClickEnricher;
use super::shipper::Shipper;
use crate::clicks::{Appender, Classifier, sorted_batches};
use crate::edge::events::EventRecorder;
use crate::edge::shared::Shared;
use crate::edge::threads::spawn;
use crate::table::Quota;
use crate::telemetry::ErrorThrottle;
use crate::wire::clicks::{Clock, Rows};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that details stay in memory.
const DETAILS_FLUSH_INTERVAL: Duration = Duration::from_millis(250);

/// Appends one kind of batch to its spool, and wakes that spool's shipper.
pub struct SpoolWriter {
    pub appender: Appender,
    pub shipper: Arc<Shipper>,
}

impl SpoolWriter {
    fn append(&mut self, batches: &[u8]) -> anyhow::Result<()> {
        self.appender.append(batches)?;
        self.shipper.note_append();
        Ok(())
    }
}

pub struct Collector {
    threads: [JoinHandle<()>; 2],
    stopping: Arc<AtomicBool>,
}

impl Collector {
    pub fn start(
        shared: Arc<Shared>,
        totals: SpoolWriter,
        details: SpoolWriter,
        events: EventRecorder,
        clock: Arc<WriterClock>,
        quota: Option<Arc<Quota>>,
    ) -> anyhow::Result<Self> {
        let (stopping, enricher) = (Arc::new(AtomicBool::new(false)), ClickEnricher::new(shared.countries.clone()));
        let (ours, stop) = (shared.clone(), stopping.clone());
        let for_totals = spawn("clicks".into(), move || collect_totals(&ours, totals, quota.as_deref(), &stop))?;
        let (ours, stop) = (shared.clone(), stopping.clone());
        let for_details =
            spawn("details".into(), move || collect_details(&ours, enricher, details, events, &clock, &stop))?;
        shared.totals.set_consumer(for_totals.thread().clone());
        shared.details.set_consumer(for_details.thread().clone());
        Ok(Self { threads: [for_totals, for_details], stopping })
    }

    /// Spools what the channels still hold, and ends the threads.
    pub fn stop(self) {
        self.stopping.store(true, Ordering::Release);
        for thread in self.threads {
            thread.thread().unpark();
            thread.join().expect("no thread panics");
        }
    }
}

/// `quota` is that of a bounded table, which learns from the totals which links are popular.
fn collect_totals(shared: &Shared, mut spool_writer: SpoolWriter, quota: Option<&Quota>, stopping: &AtomicBool) {
    let mut errors = ErrorThrottle::new("spool clicks");
    let mut spool = |rows: &[u8]| {
        if let Some(quota) = quota {
            for (link, clicks) in Rows(rows).filter_map(|row| Some((row.link()?, row.clicks))) {
                quota.popularity.add(shared.table.hash(link), clicks);
            }
        }

        let batches = sorted_batches(Rows(rows));
        // Keep retrying. Meanwhile the channel fills and the cores keep adding to their tallies, which loses fewer
        // clicks than giving up would.
        while errors.report(spool_writer.append(&batches)).is_none() {
            if shared.run_state().is_final() {
                shared.totals.dropped.fetch_add(Rows(rows).map(|row| row.clicks).sum(), Ordering::Relaxed);
                break;
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    };
    loop {
        let is_last = stopping.load(Ordering::Acquire);
        while shared.totals.consume_each(&mut spool) {}
        if is_last {
            return;
        }
        std::thread::park();
    }
}

fn collect_details(
    shared: &Shared,
    mut enricher: ClickEnricher,
    mut spool_writer: SpoolWriter,
    mut events: EventRecorder,
    clock: &WriterClock,
    stopping: &AtomicBool,
) {
    let mut due = Instant::now();
    let mut has_writers_time = false;
    let (mut classifier, mut dropped_here) = (Classifier::default(), 0);
    loop {
        let is_last = stopping.load(Ordering::Acquire);
        let behind_ms = clock.ms_behind();
        if behind_ms.is_some() && !has_writers_time {
            // A writer corrects hours that came from the edge's own clock, so those must not share a file with hours
            // from the writers' clock.
            dropped_here += spool_details(shared, &mut enricher, &mut spool_writer);
            spool_writer.appender.use_clock(Clock::Writer);
            has_writers_time = true;
        }

        let took_any = shared.details.consume_each(|seen| {
            if !shared.settings.totals_only {
                enricher.enrich(seen, behind_ms.unwrap_or(0), &mut classifier);
            }
            events.record(seen, behind_ms.unwrap_or(0), &mut classifier);
        });
        events.note_dropped_by_cores(shared.details.dropped.load(Ordering::Relaxed) - dropped_here);
        events.flush();

        let is_over = is_last && !took_any;
        if !enricher.is_empty() && (is_over || enricher.is_full() || due <= Instant::now()) {
            dropped_here += spool_details(shared, &mut enricher, &mut spool_writer);
            due = Instant::now() + DETAILS_FLUSH_INTERVAL;
        }

        if is_over {
            return;
        }
        if took_any {
            continue;
        }
        if enricher.is_empty() {
            std::thread::park();
        } else {
            std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
        }
    }
}

/// Returns how many clicks' details it has dropped.
fn spool_details(shared: &Shared, enricher: &mut ClickEnricher, spool_writer: &mut SpoolWriter) -> u64 {
    let (batches, clicks) = enricher.take();
    // Unlike totals, details are dropped if the spool fails, and not retried.
    if clicks > 0 && spool_writer.append(&batches).is_err() {
        shared.details.dropped.fetch_add(clicks, Ordering::Relaxed);
        return clicks;
    }
    0
}

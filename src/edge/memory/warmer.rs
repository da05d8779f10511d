//! Filling a new record cache from the disk, and saving which links are popular for the next one.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::edge::shared::Shared;
use crate::table::{Residency, SHARDS, Table};
use crate::telemetry::ErrorThrottle;

/// One shard's list is saved after each pause. The pause grows with the cache, so that saving writes 200 KB a second
/// at most.
const SAVE_PAUSE_MIN: Duration = Duration::from_secs(1);
const SAVE_PAUSE_PER_RECORD: Duration = Duration::from_micros(20);

pub fn run(shared: &Shared, table_dir: &Path, requests: &Receiver<()>) {
    let table = &shared.table;
    let mut warm_errors = ErrorThrottle::new("fill the record cache");
    let mut save_errors = ErrorThrottle::new("save the list of popular links");
    // The edge's count of hits when each shard's list was saved. An idle edge writes nothing.
    let mut saved_at_hits = [0; SHARDS];

    for shard in (0..SHARDS).cycle() {
        let pause = SAVE_PAUSE_PER_RECORD.mul_f64(table.cache(shard).stats().records as f64).max(SAVE_PAUSE_MIN);
        loop {
            match requests.recv_timeout(pause) {
                Ok(()) => {
                    shared.is_warming.store(true, Relaxed);
                    warm(table, table_dir, &mut warm_errors);
                    shared.is_warming.store(false, Relaxed);
                }
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }

        let hits = shared.cores.iter().map(|core| core.stats.record_cache_hits.get()).sum();
        if std::mem::replace(&mut saved_at_hits[shard], hits) != hits {
            save_errors.report(table.cache_warmer(table_dir, shard).save_popular().map_err(Into::into));
        }
    }
}

/// Each step is taken for every shard before the next step, because the earlier steps save more reads.
fn warm(table: &Table, table_dir: &Path, errors: &mut ErrorThrottle) {
    for shard in (0..SHARDS).filter(|&shard| table.residency(shard) == Residency::Index) {
        table.prefault(shard, Residency::Index);
    }
    for shard in 0..SHARDS {
        errors.report(table.cache_warmer(table_dir, shard).load_popular().map_err(Into::into));
    }
    for shard in 0..SHARDS {
        errors.report(table.cache_warmer(table_dir, shard).load_newest().map_err(Into::into));
    }
}

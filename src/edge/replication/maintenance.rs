//! Background maintenance of the table: pre-faulting, checkpoints, compaction and scrubbing.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::replica::Replica;
use crate::table::{SHARDS, ScrubCursor, ShardWriter};
use crate::telemetry::ErrorThrottle;

/// After a power cut the edge reads this much of the feed again, at most.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// How much a shard worker pre-faults before it takes other jobs.
const PREFAULT_STEP_BYTES: usize = 2 << 20;
/// The pauses between scrub steps of half a megabyte. The first pass is quicker, because damage is likeliest just after
/// a start.
const FIRST_SCRUB_PAUSE: Duration = Duration::from_millis(10);
const SCRUB_PAUSE: Duration = Duration::from_millis(500);
/// If the table is not in memory, each step is a read that competes with those for visitors.
const DISK_SCRUB_PAUSE_MIN: Duration = Duration::from_millis(100);

pub async fn checkpoint_and_compact(replica: Arc<Replica>) {
    let (mut progress, mut checkpoint_errors, mut compaction_errors) =
        (replica.subscribe(), ErrorThrottle::new("checkpoint the table"), ErrorThrottle::new("compact the table"));
    progress.mark_changed();
    while progress.changed().await.is_ok() {
        let was_synced = progress.borrow().synced;
        let compacted = compaction_errors.report(compact(&replica).await);
        let saved = checkpoint_errors.report(replica.checkpoint().await);
        if compacted.is_none() || saved.is_none() {
            progress.mark_changed();
        }
        // The first whole copy is saved at once, so that a restart finds the edge ready.
        if was_synced {
            sleep(CHECKPOINT_INTERVAL).await;
        } else {
            let _ = timeout(CHECKPOINT_INTERVAL, replica.until_synced()).await;
        }
    }
}

async fn compact(replica: &Replica) -> anyhow::Result<()> {
    // A bounded table is compacted by its evictions.
    if replica.is_bounded() {
        return Ok(());
    }
    replica.mark_open().await?;
    for shard in 0..SHARDS {
        while replica.workers.run(shard, ShardWriter::compact).await? {}
    }
    Ok(())
}

pub async fn prefault_and_scrub(replica: Arc<Replica>) {
    prefault(&replica).await;
    let mut pause = FIRST_SCRUB_PAUSE;
    let mut errors = ErrorThrottle::new("repair the table's domains");
    loop {
        for shard in 0..SHARDS {
            let mut place = Some(ScrubCursor::default());
            while let Some(from) = place {
                sleep(if replica.table().is_in_memory() { pause } else { pause.max(DISK_SCRUB_PAUSE_MIN) }).await;
                let step = move |writer: &mut ShardWriter| {
                    writer.reclaim();
                    writer.scrub(from)
                };
                place = replica.workers.run(shard, step).await;
            }
        }
        for place in 0.. {
            sleep(pause).await;
            if errors.report(replica.scrub_domains(place).await) != Some(true) {
                break;
            }
        }
        pause = SCRUB_PAUSE;
    }
}

/// A table that does not fit in memory is not read in, because that would only push out what visitors want.
async fn prefault(replica: &Replica) {
    let shards = || (0..SHARDS).take_while(|_| replica.table().is_in_memory());
    for shard in shards() {
        replica.workers.run(shard, |writer| writer.prefault_index()).await;
    }
    for shard in shards() {
        let mut start = 0;
        while replica.workers.run(shard, move |writer| writer.prefault_records(start, PREFAULT_STEP_BYTES)).await {
            start += PREFAULT_STEP_BYTES;
        }
    }
}

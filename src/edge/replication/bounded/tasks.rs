//! Starting the tasks of an edge whose table is bounded, or was until this start.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::evictor::Evictor;
use super::follower::Follower;
use super::storage::Storage;
use super::warm_up;
use crate::edge::blocking::blocking;
use crate::edge::fetch::WriterFetches;
use crate::edge::replication::follower as full_follower;
use crate::edge::replication::replica::Replica;
use crate::edge::shared::Shared;
use crate::edge::shared::fetch::Answer;
use crate::edge::writers::Writers;
use crate::table::{Quota, SHARDS};
use crate::telemetry::ErrorThrottle;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const SAVED_BYTES_PER_SECOND_MAX: f64 = 2e6;

/// Call this before the loops start. An edge that has no limit any more goes on fetching until the rebuilder has
/// downloaded every link, and then follows the feed as a full edge.
pub fn start(
    tasks: &mut JoinSet<()>,
    writers: Writers,
    replica: Arc<Replica>,
    shared: Arc<Shared>,
) -> anyhow::Result<()> {
    let fetches = WriterFetches::attach(shared.clone())?;
    // No read of the feed can confirm a miss in this table.
    shared.read_barrier.set_open(false);

    let (warm_codes, warm_codes_receiver) = mpsc::channel(1);
    let evictor = replica.quota.clone().map(|quota| Arc::new(Evictor::new(replica.clone(), quota)));
    if let Some(evictor) = &evictor {
        tasks.spawn(evictor.clone().run());
        tasks.spawn(save_popularity(evictor.quota.clone()));
        tasks.spawn(warm_up::run(writers.with_own_connections()?, replica.clone(), evictor.clone(), warm_codes));
    }

    let storage = Arc::new(Storage::new(replica.clone(), evictor));
    tasks.spawn(async move {
        let unanswered = Follower::new(&writers, &fetches, &shared, storage, warm_codes_receiver).run().await;

        shared.read_barrier.set_open(true);
        fetches.detach();
        let hand_back = async {
            let mut unanswered = unanswered;
            loop {
                for fetch in unanswered {
                    fetch.answer(Answer::Absent);
                }
                shared.wake_cores();
                fetches.until_requested().await;
                unanswered = fetches.take(usize::MAX);
            }
        };
        tokio::join!(hand_back, full_follower::run(writers, replica, shared.clone()));
    });
    Ok(())
}

async fn save_popularity(quota: Arc<Quota>) {
    let mut errors = ErrorThrottle::new("save the links' popularity");
    let pause = Duration::from_secs_f64((quota.popularity.bytes() / SHARDS) as f64 / SAVED_BYTES_PER_SECOND_MAX);
    let version = |shard| (quota.popularity.additions(shard), shard == 0 && quota.popularity.is_warm.load(Relaxed));
    let mut saved_versions = Vec::from_iter((0..SHARDS).map(version));
    loop {
        sleep(SAVE_INTERVAL).await;
        for (shard, saved) in saved_versions.iter_mut().enumerate() {
            let (current, quota) = (version(shard), quota.clone());
            if current == *saved {
                continue;
            }
            if errors.report(blocking(move || Ok(quota.popularity.save(shard)?)).await).is_none() {
                break;
            }
            *saved = current;
            sleep(pause).await;
        }
    }
}

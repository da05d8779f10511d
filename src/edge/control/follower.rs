//! Following the feed: at a steady pace, and sooner when a miss is waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::replica::Replica;
use super::writers::Writers;
use crate::edge::Shared;
use crate::protocol::FEED_PATH;
use crate::trouble::Trouble;

/// Bounds how long an edit takes to arrive.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The least time between reads, so that a scan of random codes costs Postgres a constant trickle.
const PACE: Duration = Duration::from_millis(5);
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(writers: Writers, replica: Arc<Replica>, shared: Arc<Shared>) {
    let mut trouble = Trouble::new("follow the feed");
    loop {
        let (started, read) = (Instant::now(), shared.gate.begin());
        let caught_up = trouble.note(catch_up(&writers, &replica).await).is_some();
        if caught_up {
            shared.gate.finish(&read);
            replica.set_fresh(started.into_std());
        } else {
            shared.gate.set_open(false);
        }
        if read.is_wanted || !caught_up {
            shared.wake_cores();
        }
        sleep_until(started + PACE).await;
        let _ = timeout(POLL_INTERVAL, shared.gate.until_wanted()).await;
    }
}

async fn catch_up(writers: &Writers, replica: &Replica) -> anyhow::Result<()> {
    loop {
        let request = serde_json::to_vec(&replica.request())?;
        if replica.apply(&writers.post(FEED_PATH, request.into(), PAGE_TIMEOUT).await?).await? {
            return Ok(());
        }
    }
}

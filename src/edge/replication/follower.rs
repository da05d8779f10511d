//! Following the feed: it is read at a fixed interval, and sooner when a miss is waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::replica::Replica;
use crate::edge::shared::Shared;
use crate::edge::writers::{Writers, refusal_status};
use crate::telemetry::ErrorThrottle;
use crate::wire::feed::{DIVERGED_STATUS, FeedRequest, START_OVER_STATUS};

/// Bounds how long an edit takes to arrive.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The least time between reads, so that a scan of random codes costs Postgres a constant trickle.
pub(super) const READ_INTERVAL_MIN: Duration = Duration::from_millis(5);

pub async fn run(writers: Writers, replica: Arc<Replica>, shared: Arc<Shared>) {
    let mut errors = ErrorThrottle::new("follow the feed");
    loop {
        let (started, read) = (Instant::now(), shared.read_barrier.begin());
        let caught_up = errors.report(catch_up(&writers, &replica).await).is_some();
        if caught_up {
            shared.read_barrier.finish(&read);
            replica.set_fresh(started.into_std());
        } else {
            shared.read_barrier.set_open(false);
        }
        if read.was_requested || !caught_up {
            shared.wake_cores();
        }
        sleep_until(started + READ_INTERVAL_MIN).await;
        let _ = timeout(POLL_INTERVAL, shared.read_barrier.until_read_requested()).await;
    }
}

async fn catch_up(writers: &Writers, replica: &Replica) -> anyhow::Result<()> {
    let mut feed_state = replica.feed_state.lock().await;
    loop {
        let request = FeedRequest { domains_rev: Some(feed_state.domains.rev), ..replica.request() };
        let page = writers.feed(&request).await;
        let status = page.as_ref().err().and_then(refusal_status);
        feed_state.must_start_over = status == Some(START_OVER_STATUS);
        feed_state.feed_format = None;
        replica.set_diverged(status == Some(DIVERGED_STATUS));
        if replica.apply(&page?, &mut feed_state).await? {
            return Ok(());
        }
    }
}

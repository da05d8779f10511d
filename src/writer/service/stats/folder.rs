//! Deciding how fast to fold the log of clicks.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;

use crate::link::time::Time;
use crate::wire::clicks::{BatchKind, hour_of};
use crate::writer::error::ServiceError;
use crate::writer::store::{FoldOptions, Store, StoreError};

/// A writer folds without a pause once the oldest clicks have waited this long.
const AGE_TARGET: Duration = Duration::from_secs(300);
/// Beyond this age the folds cannot keep up. New details are then refused, and wait in the edges' spools.
const DETAILS_AGE_MAX: Duration = Duration::from_secs(900);
/// Totals take far less room and work, so they are refused only much later.
const TOTALS_AGE_MAX: Duration = Duration::from_secs(3600);
/// The time limit of a fold that follows a failed one. Its statements have none of their own.
const RETRY_TIMEOUT: Duration = Duration::from_secs(120);
/// While the log is young, a writer pauses this many times as long as a fold took.
const PAUSE_FACTOR: f64 = 30.0;
const PAUSE_MAX: Duration = Duration::from_secs(3);
/// With no new clicks for this long, waiting would merge no more of them.
const QUIET_TIME: Duration = Duration::from_secs(2);
const IDLE_PAUSE: Duration = Duration::from_millis(500);

/// Folding a link costs far more than appending a click, so it pays to wait for more clicks on the same link. The pause
/// shrinks as the log ages. Light traffic is folded within a minute or so, and heavy traffic settles below `AGE_TARGET`.
fn pause_after(fold: Duration, age: Duration, quiet_for: Duration) -> Duration {
    if quiet_for >= QUIET_TIME {
        return Duration::ZERO;
    }
    let time_left = AGE_TARGET.saturating_sub(age).div_duration_f64(AGE_TARGET);
    fold.mul_f64(PAUSE_FACTOR).min(PAUSE_MAX).mul_f64(time_left)
}

/// The background work on stored clicks.
pub struct ClickFolder {
    store: Store,
    hourly_stats_age: Duration,
    /// The age of the oldest clicks in the log, in seconds.
    log_age: Gauge<u64, AtomicU64>,
    /// When the log was last read, and its age then. `None` if it was empty.
    last_seen: Mutex<Option<(Instant, Duration)>>,
    has_failed: AtomicBool,
    /// The latest id in the log at the last `raise_floor`.
    settled_id: AtomicI64,
}

impl ClickFolder {
    pub fn new(store: Store, hourly_stats_age: Duration, log_age: Gauge<u64, AtomicU64>) -> Self {
        let (last_seen, has_failed, settled_id) = Default::default();
        Self { store, hourly_stats_age, log_age, last_seen, has_failed, settled_id }
    }

    /// The first day that keeps its breakdowns by the hour.
    fn hourly_since_day(&self) -> i32 {
        let oldest_ms = Time::now().unix_ms().saturating_sub_unsigned(self.hourly_stats_age.as_millis() as u64);
        hour_of(oldest_ms.max(0)) / 24
    }

    /// Folds one partition, and returns how long to pause before the next.
    pub async fn fold(&self) -> Result<Duration, StoreError> {
        let backlog = self.store.click_backlog().await;
        self.note_age(backlog.as_ref().ok().map(|backlog| backlog.as_ref().map(|backlog| backlog.age)));
        let Some(backlog) = backlog? else { return Ok(IDLE_PAUSE) };

        // The same partition comes first until it is folded, so one that is too slow for the usual timeouts would stop
        // all the others.
        let has_timeouts = !self.has_failed.swap(true, Ordering::Relaxed);
        let (options, started) =
            (FoldOptions { hourly_since_day: self.hourly_since_day(), has_timeouts }, Instant::now());
        let fold = tokio::time::timeout(RETRY_TIMEOUT, self.store.fold_clicks(&backlog, options));
        let has_folded = fold.await.map_err(|_| StoreError::TimedOut)??;
        self.has_failed.store(false, Ordering::Relaxed);

        Ok(if has_folded { pause_after(started.elapsed(), backlog.age, backlog.quiet_for) } else { IDLE_PAUSE / 10 })
    }

    /// `read` is `None` if the log could not be read. Its oldest clicks are then taken to be still there.
    fn note_age(&self, read: Option<Option<Duration>>) {
        let mut last_seen = self.last_seen.lock().expect("no thread panics");
        if let Some(age) = read {
            *last_seen = age.map(|age| (Instant::now(), age));
        }
        self.log_age.set(last_seen.map_or(0, |(seen_at, age)| (age + seen_at.elapsed()).as_secs()));
    }

    /// Fails while the log is too far behind to take more of this kind.
    pub fn check_room(&self, kind: BatchKind) -> Result<(), ServiceError> {
        let age_max = if kind == BatchKind::Totals { TOTALS_AGE_MAX } else { DETAILS_AGE_MAX };
        if self.log_age.get() > age_max.as_secs() {
            return Err(ServiceError::unavailable(
                "the database is still working through earlier clicks; try again later",
            ));
        }
        Ok(())
    }

    /// The calls must be further apart than any transaction that appends to the log can last.
    pub async fn raise_floor(&self) -> Result<(), StoreError> {
        let latest_id = self.store.raise_click_log_floor(self.settled_id.load(Ordering::Relaxed)).await?;
        self.settled_id.store(latest_id, Ordering::Relaxed);
        Ok(())
    }

    /// Returns whether more edits are waiting.
    pub async fn follow_edits(&self) -> Result<bool, StoreError> {
        self.store.log_edits().await
    }

    /// Merges the hours of past days, and drops hourly breakdowns after `--hourly-stats-age`. Returns whether more work
    /// is waiting.
    pub async fn roll_up(&self) -> Result<bool, StoreError> {
        let since_day = self.hourly_since_day();
        Ok(self.store.roll_up_hours(since_day).await? || self.store.drop_hourly_breakdowns(since_day).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_shrinks_as_the_log_ages_and_ends_when_the_clicks_do() {
        let pause_ms = |fold_ms, age, quiet_for| {
            let [age, quiet_for] = [age, quiet_for].map(Duration::from_secs);
            pause_after(Duration::from_millis(fold_ms), age, quiet_for).as_millis()
        };
        assert_eq!([0, 150, 300, 9999].map(|age| pause_ms(10, age, 0)), [300, 150, 0, 0]);
        assert_eq!([pause_ms(5000, 0, 0), pause_ms(5000, 150, 0), pause_ms(10, 0, 2)], [3000, 1500, 0]);
    }
}

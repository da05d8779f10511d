//! Deciding how fast to fold the log of clicks.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;

use crate::link::time::Time;
use crate::wire::clicks::hour_of;
use crate::writer::error::ServiceError;
use crate::writer::store::{Store, StoreError};

/// A writer folds without a pause once the oldest clicks have waited this long.
const AGE_TARGET: Duration = Duration::from_secs(300);
/// Beyond this age the folds cannot keep up. New clicks are then refused, and wait in the edges' spools.
const AGE_MAX: Duration = Duration::from_secs(900);
/// While the log is young, a writer pauses this many times as long as a fold took.
const PAUSE_FACTOR: f64 = 30.0;
const PAUSE_MAX: Duration = Duration::from_secs(3);
/// With no new clicks for this long, waiting would merge no more of them.
const QUIET_TIME: Duration = Duration::from_secs(2);
const IDLE_PAUSE: Duration = Duration::from_millis(500);

/// Folding a link costs far more than appending a click, so it pays to wait for more clicks on the same link. The pause
/// shrinks as the log ages. Light traffic is folded within seconds, and heavy traffic settles below `AGE_TARGET`.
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
}

impl ClickFolder {
    pub fn new(store: Store, hourly_stats_age: Duration, log_age: Gauge<u64, AtomicU64>) -> Self {
        Self { store, hourly_stats_age, log_age }
    }

    /// The first day that keeps its breakdowns by the hour.
    fn hourly_since_day(&self) -> i32 {
        let oldest_ms = Time::now().unix_ms().saturating_sub_unsigned(self.hourly_stats_age.as_millis() as u64);
        hour_of(oldest_ms.max(0)) / 24
    }

    /// Folds one partition, and returns how long to pause before the next.
    pub async fn fold(&self) -> Result<Duration, StoreError> {
        let backlog = self.store.click_backlog().await?;
        self.log_age.set(backlog.as_ref().map_or(0, |backlog| backlog.age.as_secs()));
        let Some(backlog) = backlog else { return Ok(IDLE_PAUSE) };

        let started = Instant::now();
        if !self.store.fold_clicks(&backlog, self.hourly_since_day()).await? {
            return Ok(IDLE_PAUSE / 10);
        }
        Ok(pause_after(started.elapsed(), backlog.age, backlog.quiet_for))
    }

    /// Fails while the log is too far behind to take more.
    pub fn check_room(&self) -> Result<(), ServiceError> {
        if self.log_age.get() > AGE_MAX.as_secs() {
            return Err(ServiceError::unavailable(
                "the database is still working through earlier clicks; try again later",
            ));
        }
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

//! Checks each replica twice a second, so that reads do not wait for one that is down or far behind.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::position::{self, Position};
use crate::config::Secret;
use crate::telemetry::ErrorThrottle;
use crate::writer::store::pools::Store;
use crate::writer::store::replica_set::{Condition, Replica, Replicas};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// Reads do not try a replica that is further behind than this.
const LAG_MAX: Duration = Duration::from_secs(1);
const SAMPLES_MAX: usize = 1024;

/// The primary's LSNs that a replica has yet to replay, each with the time when it was seen, oldest first.
///
/// Postgres's own `pg_last_xact_replay_timestamp` would show a growing lag whenever the primary is idle.
#[derive(Default)]
struct LagMeter(VecDeque<(i64, Instant)>);

impl LagMeter {
    fn measure(&mut self, replayed_lsn: i64, primary_lsn: i64, now: Instant) -> Duration {
        let samples = &mut self.0;
        if samples.len() == SAMPLES_MAX {
            *samples = samples.iter().copied().step_by(2).collect();
        }
        samples.push_back((primary_lsn, now));

        // An LSN that is past the primary's is from before a restore.
        samples.retain(|&(lsn, _)| replayed_lsn < lsn && lsn <= primary_lsn);
        samples.front().map_or(Duration::ZERO, |&(_, seen_at)| now - seen_at)
    }
}

impl Store {
    /// Returns a store that also reads from these replicas, each once it has been found healthy. Fails only if a URL is
    /// malformed.
    pub fn with_replicas(self, urls: &[Secret]) -> anyhow::Result<Self> {
        let store = Self { replicas: Arc::new(Replicas::new(urls)?), ..self };
        for replica in &store.replicas.all {
            let span = tracing::warn_span!("replica", at = %replica.name);
            tokio::spawn(store.clone().monitor(replica.clone()).instrument(span));
        }
        Ok(store)
    }

    pub fn replicas(&self) -> Arc<Replicas> {
        self.replicas.clone()
    }

    async fn monitor(self, replica: Arc<Replica>) {
        let (mut errors, mut meter) = (ErrorThrottle::new("use the replica"), LagMeter::default());
        loop {
            errors.report(self.check(&replica, &mut meter).await);
            sleep(CHECK_INTERVAL).await;
        }
    }

    async fn check(&self, replica: &Replica, meter: &mut LagMeter) -> anyhow::Result<()> {
        let ask = async { position::of_replica(&mut replica.for_monitor.get().await?, None).await };
        let status = timeout(CHECK_TIMEOUT, ask).await.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")));
        let replayed = status.inspect_err(|_| replica.set_condition(Condition::Unreachable, None))?.position;

        let lag = self.lag_of(replayed, meter).await.inspect_err(|_| replica.set_condition(Condition::Unfit, None))?;
        replica.set_condition(if lag <= LAG_MAX { Condition::Healthy } else { Condition::Unfit }, Some(lag));
        ensure!(lag <= LAG_MAX, "it is more than {} s behind the primary", LAG_MAX.as_secs());
        Ok(())
    }

    /// Fails unless the primary has been through `replayed`.
    async fn lag_of(&self, replayed: Position, meter: &mut LagMeter) -> anyhow::Result<Duration> {
        let ask = async { position::of_primary(&mut self.feed.get().await?, Some(replayed.head)).await };
        let status = ask.await.context("the primary cannot say where it is")?;
        let primary = status.position;

        ensure!(replayed.head.installation == primary.head.installation, "it belongs to another installation");

        let lag = meter.measure(replayed.lsn, primary.lsn, Instant::now());
        // A standby that keeps up can show a commit a moment before the primary does.
        let may_be_early = replayed.head.rev > primary.head.rev && lag <= LAG_MAX;
        ensure!(
            (status.has_commit || may_be_early) && replayed.lsn <= primary.lsn,
            "it has changes that the primary lacks, so it follows another server"
        );
        Ok(lag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_is_the_age_of_the_oldest_write_that_is_not_replayed() {
        let (mut meter, start) = (LagMeter::default(), Instant::now());
        let mut lag =
            |replayed, primary, second| meter.measure(replayed, primary, start + Duration::from_secs(second)).as_secs();

        // An idle primary, and one whose replica is always just behind it.
        assert_eq!([lag(10, 10, 0), lag(10, 10, 50), lag(15, 20, 51), lag(25, 30, 52)], [0; 4]);
        assert_eq!([lag(25, 40, 53), lag(25, 50, 60), lag(30, 50, 61), lag(50, 50, 62)], [1, 8, 8, 0]);

        for second in 100..5000 {
            assert_eq!(lag(50, second as i64, second), second - 100);
        }
        assert!(meter.0.len() <= SAMPLES_MAX);
    }
}

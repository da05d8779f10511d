//! Keeps this writer's buckets in step with the other writers', by exchanges with the database.
//!
//! There is one exchange at a time, and it carries all that is waiting. If exchanges fail or are slow, the writer counts
//! alone until one succeeds in time.

use std::collections::{HashSet, VecDeque};
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::buckets::{BucketKey, Buckets, Charge, Exchange, Verdict};
use crate::telemetry::ErrorThrottle;
use crate::writer::store::Store;

/// The pause between exchanges while no request is waiting. The next constant applies while one is.
const INTERVAL_IDLE: Duration = Duration::from_secs(1);
const INTERVAL_BUSY: Duration = Duration::from_millis(10);
/// The longest that a request waits for the database's decision.
const WAIT_MAX: Duration = Duration::from_secs(2);
const WAITERS_MAX: usize = 10_000;

/// A request that only the database can decide.
struct Waiter {
    charge: Charge,
    reply: oneshot::Sender<Verdict>,
}

struct State {
    buckets: Buckets,
    waiters: VecDeque<Waiter>,
}

pub struct SharedBuckets {
    store: Store,
    /// This writer's row in the list of running writers.
    writer_id: i64,
    state: Mutex<State>,
    has_work: Notify,
    /// How many writers share the limits, or 0 while the database cannot say.
    writers_metric: Gauge,
}

impl SharedBuckets {
    /// Returns after the first exchange, so a writer that joins others never starts by counting alone.
    pub async fn start(store: Store, writers_metric: Gauge) -> Arc<Self> {
        let state = Mutex::new(State { buckets: Buckets::new(), waiters: VecDeque::new() });
        let shared =
            Arc::new(Self { store, writer_id: rand::random(), state, has_work: Notify::new(), writers_metric });

        let mut errors = ErrorThrottle::new("share rate limits with other writers");
        errors.report(shared.exchange(Exchange::default(), Vec::new()).await);
        tokio::spawn(shared.clone().keep_exchanging(errors));
        shared
    }

    pub async fn take(&self, charge: Charge) -> Verdict {
        let verdict = {
            let mut state = self.state();
            if let Some(verdict) = state.buckets.take(charge, Instant::now()) {
                return verdict;
            }
            if state.waiters.len() >= WAITERS_MAX {
                return Verdict::Refused { wait: Duration::ZERO };
            }
            let (reply, verdict) = oneshot::channel();
            state.waiters.push_back(Waiter { charge, reply });
            verdict
        };

        self.has_work.notify_one();
        if let Ok(Ok(verdict)) = timeout(WAIT_MAX, verdict).await {
            return verdict;
        }

        let mut state = self.state();
        self.count_alone(&mut state);
        state.buckets.take(charge, Instant::now()).expect("a writer that counts alone decides by itself")
    }

    pub fn refund(&self, charge: Charge) {
        let mut state = self.state();
        state.buckets.refund(charge, Instant::now());
        if state.buckets.has_reports() {
            self.has_work.notify_one();
        }
    }

    pub fn is_refusing(&self, bucket: BucketKey) -> bool {
        self.state().buckets.is_refusing(bucket, Instant::now())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics")
    }

    fn count_alone(&self, state: &mut State) {
        state.buckets.set_writers(1, Instant::now());
        self.writers_metric.set(0);
    }

    async fn keep_exchanging(self: Arc<Self>, mut errors: ErrorThrottle) {
        let mut exchanged_at = Instant::now();
        loop {
            sleep(INTERVAL_BUSY).await;
            let (exchange, asked) = self.begin_exchange();
            if !exchange.is_empty() || exchanged_at.elapsed() >= INTERVAL_IDLE {
                let is_full = exchange.is_full();
                errors.report(self.exchange(exchange, asked).await);
                exchanged_at = Instant::now();
                if is_full {
                    continue;
                }
            }

            if self.state().waiters.is_empty() {
                let _ = timeout(INTERVAL_IDLE.saturating_sub(exchanged_at.elapsed()), self.has_work.notified()).await;
            }
        }
    }

    /// Answers the waiters that the last exchange has settled. Returns the next exchange, and the waiters that it asks
    /// for.
    fn begin_exchange(&self) -> (Exchange, Vec<Waiter>) {
        let (mut state, now) = (self.state(), Instant::now());
        let (mut exchange, mut asked) = (Exchange::default(), Vec::new());

        // Asking comes second, so that a report includes the tokens that this loop gives out.
        let mut undecided = Vec::new();
        for waiter in take(&mut state.waiters).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            match state.buckets.take(waiter.charge, now) {
                Some(verdict) => drop(waiter.reply.send(verdict)),
                None => undecided.push(waiter),
            }
        }
        for waiter in undecided {
            if state.buckets.ask(&mut exchange, waiter.charge) {
                asked.push(waiter);
            } else {
                state.waiters.push_back(waiter);
            }
        }

        state.buckets.add_reports(&mut exchange);
        (exchange, asked)
    }

    async fn exchange(&self, exchange: Exchange, asked: Vec<Waiter>) -> anyhow::Result<()> {
        let started = Instant::now();
        let reply = self.store.exchange_buckets(self.writer_id, &exchange.reports()).await;

        let (mut state, now) = (self.state(), Instant::now());
        let levels = reply.as_ref().map_or(&[][..], |reply| &reply.levels);
        state.buckets.finish(&exchange, levels, now);

        let granted: HashSet<i64> = levels.iter().filter(|level| level.is_granted).map(|level| level.id).collect();
        for waiter in asked {
            if granted.contains(&waiter.charge.bucket.id) {
                let _ = waiter.reply.send(Verdict::Allowed);
            } else {
                state.waiters.push_front(waiter);
            }
        }

        let error = match reply {
            Ok(reply) if now - started < WAIT_MAX => {
                state.buckets.set_writers(reply.writers, now);
                self.writers_metric.set(reply.writers.into());
                return Ok(());
            }
            Ok(_) => anyhow::anyhow!("Postgres took over {} s", WAIT_MAX.as_secs()),
            Err(error) => error.into(),
        };
        self.count_alone(&mut state);
        Err(error)
    }
}

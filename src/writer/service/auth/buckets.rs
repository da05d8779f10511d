//! One writer's view of the installation's token buckets. This file does no I/O and reads no clock.
//!
//! Tokens are counted as the time that they take to come back: at 10 a minute, a token is 6 s. A bucket is then just
//! the time at which it will be full again.
//!
//! A writer refuses by itself whatever its own view has no room for, since other writers can only have taken more. It
//! also gives out an allowance of each bucket by itself, and reports that in its next exchange with the database. Only
//! a request that needs more must wait for an exchange. All writers' allowances add up to a fifth of the bucket, which
//! is therefore the most by which they can exceed the limit.

use std::collections::{HashMap, VecDeque};
use std::mem::take;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::{Duration, Instant};

use lru::LruCache;
use strum::EnumCount;

use crate::writer::store::{BucketLevel, BucketReport, REFILL_TIME};

/// For each limit, so that a flood of addresses cannot evict a key's bucket. The least recently used bucket is evicted.
const BUCKETS_MAX: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// A bucket that finds the queue full is reported once it has used up its allowance.
const QUEUED_BUCKETS_MAX: usize = 100_000;
const EXCHANGED_BUCKETS_MAX: usize = 1000;
/// The sum of all writers' allowances.
const ALLOWANCES: Duration = REFILL_TIME.checked_div(5).unwrap();

/// A variant's number is part of its buckets' ids, which all writers must agree on. Add new ones at the end.
#[derive(Clone, Copy, Debug, EnumCount)]
pub enum Limit {
    KeyLinks,
    AnonymousLinks,
    AnonymousRequests,
    FailedSignIns,
    PasswordsForLinkFromAddress,
    PasswordsFromAddress,
    PasswordsForLink,
    AbuseReports,
}

#[derive(Clone, Copy, Debug)]
pub struct BucketKey {
    pub limit: Limit,
    /// Unique among the buckets of all limits.
    pub id: i64,
}

/// The tokens that one request needs.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    pub bucket: BucketKey,
    cost: Duration,
}

impl Charge {
    pub fn new(bucket: BucketKey, per_minute: NonZeroU32, count: NonZeroU32) -> Self {
        Self { bucket, cost: REFILL_TIME / per_minute.get() * count.get() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Refused { wait: Duration },
}

struct Bucket {
    full_at: Instant,
    /// When the last request that was refused could have had its tokens.
    refused_until: Instant,
    /// Given out, and not yet sent to the database.
    unreported: Duration,
    /// Sent in the exchange that is in progress.
    in_flight: Duration,
    /// Given back after it was reported, and not yet sent to the database.
    refunded: Duration,
    is_queued: bool,
}

impl Bucket {
    fn full(now: Instant) -> Self {
        let zero = Duration::ZERO;
        Self { full_at: now, refused_until: now, unreported: zero, in_flight: zero, refunded: zero, is_queued: false }
    }

    fn used(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now)
    }

    fn enqueue(&mut self, key: BucketKey, queue: &mut VecDeque<BucketKey>) {
        if !self.is_queued && queue.len() < QUEUED_BUCKETS_MAX {
            self.is_queued = true;
            queue.push_back(key);
        }
    }
}

/// What one exchange with the database carries, by the buckets' ids.
#[derive(Default)]
pub struct Exchange(HashMap<i64, (BucketKey, BucketReport)>);

impl Exchange {
    pub fn reports(&self) -> Vec<BucketReport> {
        self.0.values().map(|(_, report)| *report).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == EXCHANGED_BUCKETS_MAX
    }
}

pub struct Buckets {
    by_limit: [LruCache<i64, (BucketKey, Bucket)>; Limit::COUNT],
    /// The buckets that have something to report.
    queue: VecDeque<BucketKey>,
    /// How many writers share the buckets. With 1, this writer counts alone and reports nothing.
    writers: u32,
}

impl Buckets {
    pub fn new() -> Self {
        Self { by_limit: std::array::from_fn(|_| LruCache::sparse(BUCKETS_MAX)), queue: VecDeque::new(), writers: 1 }
    }

    /// Takes the tokens, or refuses them. `None` means that only the database can decide.
    pub fn take(&mut self, Charge { bucket: key, cost }: Charge, now: Instant) -> Option<Verdict> {
        let (_, bucket) = self.by_limit[key.limit as usize].get_or_insert_mut(key.id, || (key, Bucket::full(now)));

        let used = bucket.used(now) + cost;
        if used > REFILL_TIME {
            let wait = (used - REFILL_TIME).min(REFILL_TIME);
            bucket.refused_until = now + wait;
            return Some(Verdict::Refused { wait });
        }

        if self.writers == 1 {
            // Tokens that have come back need never be reported.
            bucket.unreported = used.min(bucket.unreported + cost);
        } else if bucket.unreported + bucket.in_flight + cost <= ALLOWANCES / self.writers {
            bucket.unreported += cost;
            bucket.enqueue(key, &mut self.queue);
        } else {
            return None;
        }
        bucket.full_at = now + used;
        Some(Verdict::Allowed)
    }

    /// Gives back tokens that this writer took. A writer that has seen them as taken does not learn of it, and so may
    /// refuse for as long as they would have taken to come back.
    pub fn refund(&mut self, Charge { bucket: key, cost }: Charge, now: Instant) {
        let Some((_, bucket)) = self.by_limit[key.limit as usize].peek_mut(&key.id) else { return };
        bucket.full_at = now + bucket.used(now).saturating_sub(cost);

        let reported = cost.saturating_sub(bucket.unreported);
        bucket.unreported = bucket.unreported.saturating_sub(cost);
        if self.writers > 1 && !reported.is_zero() {
            bucket.refunded += reported;
            bucket.enqueue(key, &mut self.queue);
        }
    }

    /// Whether the last request that the bucket refused would still be refused.
    pub fn is_refusing(&self, key: BucketKey, now: Instant) -> bool {
        self.by_limit[key.limit as usize].peek(&key.id).is_some_and(|(_, bucket)| bucket.refused_until > now)
    }

    /// A writer that stops counting alone reports what it has given out meanwhile.
    pub fn set_writers(&mut self, writers: u32, now: Instant) {
        if self.writers == 1 && writers > 1 {
            for (_, (key, bucket)) in self.by_limit.iter_mut().flatten() {
                bucket.unreported = bucket.unreported.min(bucket.used(now));
                if !bucket.unreported.is_zero() {
                    bucket.enqueue(*key, &mut self.queue);
                }
            }
        }
        self.writers = writers;
    }

    /// Adds a charge that `take` could not decide to the exchange. Returns false if it must wait for a later one.
    pub fn ask(&mut self, exchange: &mut Exchange, charge: Charge) -> bool {
        if exchange.is_full() || exchange.0.contains_key(&charge.bucket.id) {
            return false;
        }
        self.report(exchange, charge.bucket, charge.cost);
        true
    }

    /// Fills the rest of the exchange with the buckets that have waited longest to be reported.
    pub fn add_reports(&mut self, exchange: &mut Exchange) {
        while self.has_reports() && !exchange.is_full() {
            let key = self.queue.pop_front().expect("the queue is not empty");
            let Some(bucket) = self.find(key) else { continue };
            bucket.is_queued = false;
            if !bucket.unreported.is_zero() || !bucket.refunded.is_zero() {
                self.report(exchange, key, Duration::ZERO);
            }
        }
    }

    pub fn has_reports(&self) -> bool {
        self.writers > 1 && !self.queue.is_empty()
    }

    fn report(&mut self, exchange: &mut Exchange, key: BucketKey, wanted: Duration) {
        let mut report = BucketReport { id: key.id, spent: Duration::ZERO, refunded: Duration::ZERO, wanted };
        if let Some(bucket) = self.find(key) {
            (report.spent, report.refunded) = (take(&mut bucket.unreported), take(&mut bucket.refunded));
            bucket.in_flight = report.spent;
        }
        exchange.0.insert(key.id, (key, report));
    }

    /// Takes in the database's reply. `levels` is empty if the exchange failed, and its reports are then lost.
    pub fn finish(&mut self, exchange: &Exchange, levels: &[BucketLevel], now: Instant) {
        for (key, _) in exchange.0.values() {
            if let Some(bucket) = self.find(*key) {
                bucket.in_flight = Duration::ZERO;
            }
        }

        for level in levels {
            let (key, report) = exchange.0[&level.id];
            let Some(bucket) = self.find(key) else { continue };
            // The writer's own count still holds if the database has lost its own, as it does in a crash.
            let own = bucket.used(now) + if level.is_granted { report.wanted } else { Duration::ZERO };
            bucket.full_at = now + own.max((level.used + bucket.unreported).saturating_sub(bucket.refunded));
        }
    }

    fn find(&mut self, key: BucketKey) -> Option<&mut Bucket> {
        self.by_limit[key.limit as usize].peek_mut(&key.id).map(|(_, bucket)| bucket)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const TICK: Duration = Duration::from_millis(100);

    fn charge(id: i64, per_minute: u32, count: u32) -> Charge {
        let bucket = BucketKey { limit: Limit::KeyLinks, id };
        Charge::new(bucket, per_minute.try_into().unwrap(), count.try_into().unwrap())
    }

    /// Writers that share one bucket. `exchange` stands in for the SQL, which tests/shared_limits.rs runs.
    struct Fleet {
        writers: Vec<Buckets>,
        now: Instant,
        full_at: Instant,
        writes: u32,
    }

    impl Fleet {
        fn new(writers: u32) -> Self {
            let now = Instant::now();
            let mut fleet = Self { writers: Vec::new(), now, full_at: now, writes: 0 };
            fleet.writers.resize_with(writers as usize, Buckets::new);
            fleet.writers.iter_mut().for_each(|writer| writer.set_writers(writers, now));
            fleet
        }

        fn exchange(&mut self, writer: usize, mut exchange: Exchange) -> bool {
            self.writers[writer].add_reports(&mut exchange);
            let Some(BucketReport { id, spent, refunded, wanted }) = exchange.reports().pop() else { return false };

            let used = (self.full_at.saturating_duration_since(self.now) + spent).saturating_sub(refunded);
            let is_granted = !wanted.is_zero() && used + wanted <= REFILL_TIME;
            let used = if is_granted { used + wanted } else { used };
            (self.full_at, self.writes) = (self.now + used, self.writes + 1);
            self.writers[writer].finish(&exchange, &[BucketLevel { id, used, is_granted }], self.now);
            is_granted
        }

        fn request(&mut self, writer: usize, charge: Charge) -> bool {
            if let Some(verdict) = self.writers[writer].take(charge, self.now) {
                return verdict == Verdict::Allowed;
            }
            let mut exchange = Exchange::default();
            assert!(self.writers[writer].ask(&mut exchange, charge));
            self.exchange(writer, exchange)
        }

        fn report_all(&mut self) {
            for writer in 0..self.writers.len() {
                self.exchange(writer, Exchange::default());
            }
        }
    }

    #[test]
    fn one_writer_gives_a_minutes_tokens_at_once_and_then_one_at_a_time_without_the_database() {
        let mut fleet = Fleet::new(1);
        assert_eq!((0..20).filter(|_| fleet.request(0, charge(1, 10, 1))).count(), 10);

        let (start, buckets) = (fleet.now, &mut fleet.writers[0]);
        assert_eq!(buckets.take(charge(1, 10, 2), start + SECOND), Some(Verdict::Refused { wait: 11 * SECOND }));
        assert_eq!(buckets.take(charge(1, 10, 1), start + SECOND), Some(Verdict::Refused { wait: 5 * SECOND }));
        assert!(buckets.is_refusing(charge(1, 10, 1).bucket, start + 5 * SECOND));
        assert!(!buckets.is_refusing(charge(1, 10, 1).bucket, start + 6 * SECOND));
        assert_eq!(buckets.take(charge(1, 10, 1), start + 6 * SECOND), Some(Verdict::Allowed));
        assert_eq!(buckets.take(charge(2, 10, 10), start), Some(Verdict::Allowed));

        fleet.report_all();
        assert_eq!(fleet.writes, 0);
    }

    #[test]
    fn a_fleet_allows_the_limit_and_at_most_a_fifth_more_in_bursts_and_over_time() {
        let mut random = SmallRng::seed_from_u64(1);
        for (writers, per_minute) in [1, 2, 5].into_iter().flat_map(|n| [1, 3, 10, 26, 600, 5000].map(|m| (n, m))) {
            for (share_of_first, bulk) in [(0.0, 1), (0.9, 1), (1.0, 1), (0.0, (per_minute / 10).max(1))] {
                let case = format!("{writers} writers, {per_minute} a minute, {share_of_first}, {bulk} at once");
                let mut fleet = Fleet::new(writers);
                let mut send = |fleet: &mut Fleet, requests: u32| {
                    let mut allowed = 0;
                    for _ in 0..requests {
                        let is_first = random.random_bool(share_of_first);
                        let writer = if is_first { 0 } else { random.random_range(0..writers as usize) };
                        allowed += bulk * u32::from(fleet.request(writer, charge(1, per_minute, bulk)));
                    }
                    allowed
                };

                let burst = send(&mut fleet, 5 * per_minute + 50);
                assert!(burst + bulk > per_minute && burst <= per_minute + per_minute / 5, "{case}: {burst}");

                // Three minutes at three times the limit or more.
                let mut total = burst;
                for tick in 1..=1800 {
                    fleet.now += TICK;
                    total += send(&mut fleet, per_minute / 200 + 1);
                    if tick % 10 == 0 {
                        fleet.report_all();
                    }
                    let exact = f64::from(per_minute) * (1.0 + f64::from(tick) / 600.0);
                    let (least, most) = (exact * 0.97 - f64::from(bulk), exact + f64::from(per_minute) / 5.0);
                    assert!((least..=most + 1e-6).contains(&f64::from(total)), "{case}: {total} for {exact}");
                }

                // However many requests come, writes follow only the tokens and the seconds.
                assert!(fleet.writes <= writers * (180 + (total / bulk + 1).min(110)), "{case}: {}", fleet.writes);
            }
        }
    }

    #[test]
    fn a_writer_reports_what_it_gave_out_alone_as_far_as_that_has_not_come_back() {
        let mut fleet = Fleet::new(2);
        fleet.writers[0].set_writers(1, fleet.now);
        assert!(fleet.request(0, charge(1, 4, 4)));

        fleet.now += 30 * SECOND;
        fleet.writers[0].set_writers(2, fleet.now);
        fleet.report_all();
        assert_eq!((0..4).filter(|_| fleet.request(1, charge(1, 4, 1))).count(), 2);
    }

    #[test]
    fn tokens_that_are_given_back_do_not_count() {
        for writers in [1, 2, 5] {
            let mut fleet = Fleet::new(writers);
            for turn in 0..100 {
                let writer = turn % writers as usize;
                assert!(fleet.request(writer, charge(1, 5, 1)));
                fleet.writers[writer].refund(charge(1, 5, 1), fleet.now);
                fleet.report_all();
            }
            assert_eq!((0..20).filter(|turn| fleet.request(turn % writers as usize, charge(1, 5, 1))).count(), 5);
        }
    }

    #[test]
    fn tokens_count_against_the_allowance_until_the_database_has_answered() {
        let Fleet { mut writers, now, .. } = Fleet::new(2);
        let (buckets, mut exchange) = (&mut writers[0], Exchange::default());
        assert_eq!(buckets.take(charge(1, 100, 10), now), Some(Verdict::Allowed));

        buckets.add_reports(&mut exchange);
        assert_eq!(buckets.take(charge(1, 100, 1), now), None);
        buckets.finish(&exchange, &[BucketLevel { id: 1, used: 6 * SECOND, is_granted: false }], now);
        assert_eq!(buckets.take(charge(1, 100, 10), now), Some(Verdict::Allowed));
    }

    #[test]
    fn a_flood_of_addresses_grows_neither_memory_nor_an_exchange() {
        let Fleet { mut writers, now, .. } = Fleet::new(2);
        let (buckets, mut exchange) = (&mut writers[0], Exchange::default());
        for id in 0..BUCKETS_MAX.get() as i64 + 2000 {
            assert_eq!(buckets.take(charge(id, 600, 1), now), Some(Verdict::Allowed));
        }
        assert_eq!((buckets.by_limit[0].len(), buckets.queue.len()), (BUCKETS_MAX.get(), QUEUED_BUCKETS_MAX));

        buckets.add_reports(&mut exchange);
        assert_eq!(exchange.reports().len(), EXCHANGED_BUCKETS_MAX);
        assert!(!buckets.ask(&mut exchange, charge(-1, 1, 1)));
    }
}

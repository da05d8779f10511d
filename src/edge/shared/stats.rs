//! A core's counters for metrics. Only that core writes them, so counting is a plain load and store. The admin port
//! adds up all cores' counters at each scrape.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::fetch::Source;

/// The upper bounds of the latency buckets.
const LATENCY_BOUNDS_US: [u64; 13] =
    [50, 100, 250, 500, 1000, 2500, 5000, 10_000, 20_000, 50_000, 100_000, 500_000, 2_000_000];

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn add(&self, more: u64) {
        self.0.store(self.get().wrapping_add(more), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Latency {
    /// One for each bound, and one for all beyond.
    pub buckets: [Count; LATENCY_BOUNDS_US.len() + 1],
    pub total_us: Count,
}

impl Latency {
    #[inline]
    pub fn record(&self, took: Duration, times: u64) {
        let us = took.as_micros() as u64;
        self.buckets[LATENCY_BOUNDS_US.iter().take_while(|&&bound| bound < us).count()].add(times);
        self.total_us.add(us * times);
    }
}

/// Several cores' `Latency` added up, in seconds.
pub struct Histogram {
    pub total_seconds: f64,
    pub count: u64,
    /// Each bucket's upper bound and count.
    pub buckets: Vec<(f64, u64)>,
}

impl Histogram {
    pub fn sum<'a>(latencies: impl Iterator<Item = &'a Latency>) -> Self {
        let bounds = LATENCY_BOUNDS_US.iter().map(|&us| us as f64 / 1e6).chain([f64::MAX]);
        let (mut buckets, mut total_us) = (Vec::from_iter(bounds.map(|bound| (bound, 0))), 0);
        for latency in latencies {
            total_us += latency.total_us.get();
            for ((_, sum), count) in buckets.iter_mut().zip(&latency.buckets) {
                *sum += count.get();
            }
        }
        Self { total_seconds: total_us as f64 / 1e6, count: buckets.iter().map(|(_, count)| count).sum(), buckets }
    }
}

/// Counts of responses, by status.
pub struct Statuses(Box<[Count]>);

impl Default for Statuses {
    fn default() -> Self {
        Self((0..1000).map(|_| Count::default()).collect())
    }
}

impl Statuses {
    /// Counts the response that `bytes` begins with.
    #[inline]
    pub fn count(&self, bytes: &[u8]) {
        let digits = &bytes["HTTP/1.1 ".len()..][..3];
        let status = digits.iter().fold(0, |status, digit| status * 10 + usize::from(digit - b'0'));
        self.0[status].add(1);
    }

    pub fn get(&self, status: u16) -> u64 {
        self.0[usize::from(status)].get()
    }
}

/// Counts of TLS handshakes, by how they ended.
#[derive(Default)]
pub struct Handshakes {
    pub full: Count,
    pub resumed: Count,
    /// The client sent something wrong, or asked for something that the edge does not have.
    pub failed: Count,
    /// The core had no room for it.
    pub abandoned: Count,
}

/// Counts of the requests that needed a fetch from one source.
#[derive(Default)]
pub struct FetchStats {
    pub requests: Count,
    /// The core had no room to park the request.
    pub refused: Count,
    pub timeouts: Count,
    pub latency: Latency,
}

#[derive(Default)]
pub struct CoreStats {
    /// Responses to everything except proxied requests.
    pub visits: Statuses,
    pub proxied: Statuses,
    pub hot_hits: Count,
    pub hot_misses: Count,
    /// Records that were found in the table, whether in memory or on the disk.
    pub table_hits: Count,
    pub record_cache_hits: Count,
    /// How long the turn of the loop that read a request took. The response is ready when the turn ends.
    pub turn_latency: Latency,
    pub miss_latency: Latency,
    pub proxy_latency: Latency,
    pub stalls: Count,
    pub handshakes: Handshakes,
    pub fetches: [FetchStats; Source::ALL.len()],
}

impl CoreStats {
    /// The requests for a code that were answered from the edge's own copy of the link.
    pub fn hits(&self) -> u64 {
        self.hot_hits.get() + self.record_cache_hits.get() + self.table_hits.get()
    }
}

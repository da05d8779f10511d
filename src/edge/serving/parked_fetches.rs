//! One core's requests that wait for a fetch. Each source has its own limit, so a hung writer delays no disk read.

use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use crate::admission::CallerId;
use crate::edge::shared::fetch::{FETCH_DEADLINE, FetchQueues, FetchRequest, Source};
use crate::edge::shared::reserve::{Reservation, Reserve};
use crate::edge::shared::stats::CoreStats;
use crate::edge::shared::{ConnectionToken, Shared};

/// As many as there are spare buffers to hold the requests' heads. More are allocated only while more are parked.
const SPARE_REQUESTS: usize = 512;

/// A request keeps its place until its fetcher has answered, even if it has had a 503 meanwhile. That bounds the queues.
struct Waiter {
    /// `None` once the deadline has passed.
    token: Option<ConnectionToken>,
    source: Source,
    parked_at: Instant,
    _reservation: Option<Reservation>,
}

struct SourceState {
    waiting: usize,
    reserve: Reserve,
    /// Requests have been queued since the fetcher was last woken.
    must_wake: bool,
}

pub struct ParkedFetches {
    queues: Arc<FetchQueues>,
    stats: Arc<CoreStats>,
    core: usize,
    parked_max: usize,
    sources: [SourceState; Source::ALL.len()],
    waiters: Slab<Waiter>,
    #[allow(clippy::vec_box, reason = "the boxes go to the fetchers")]
    spares: Vec<Box<FetchRequest>>,
}

impl ParkedFetches {
    pub fn new(shared: &Shared, core: usize, parked_max: usize) -> Self {
        Self {
            queues: shared.fetches.clone(),
            stats: shared.cores[core].stats.clone(),
            core,
            parked_max,
            sources: Source::ALL.map(|_| SourceState {
                waiting: 0,
                reserve: Reserve::beyond(parked_max),
                must_wake: false,
            }),
            waiters: Slab::with_capacity(Source::ALL.len() * 2 * parked_max),
            spares: (0..SPARE_REQUESTS).map(|_| FetchRequest::new(core)).collect(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Whether `park` must be told who the visitor is, which takes a system call to find out.
    pub fn needs_visitor(&self, source: Source) -> bool {
        source == Source::Writer || self.sources[source as usize].waiting >= self.parked_max
    }

    /// Queues the request that `describe` fills in. Returns false if there is no room for it.
    pub fn park(
        &mut self,
        token: ConnectionToken,
        source: Source,
        visitor: Option<CallerId>,
        describe: impl FnOnce(&mut FetchRequest),
    ) -> bool {
        let (state, stats) = (&mut self.sources[source as usize], &self.stats.fetches[source as usize]);
        stats.requests.add(1);
        let mut reservation = None;
        if state.waiting >= self.parked_max {
            reservation = visitor.and_then(|visitor| state.reserve.take(visitor, 1));
            if reservation.is_none() {
                stats.refused.add(1);
                return false;
            }
        }

        let parked_at = Instant::now();
        let waiter = self.waiters.insert(Waiter { token: Some(token), source, parked_at, _reservation: reservation });
        let mut request = self.spares.pop().unwrap_or_else(|| FetchRequest::new(self.core));
        (request.source, request.waiter, request.parked_at, request.visitor) = (source, waiter, parked_at, visitor);
        describe(&mut request);

        self.queues.queue(source, self.core).push(request);
        (state.waiting, state.must_wake) = (state.waiting + 1, true);
        true
    }

    /// Wakes each fetcher that has new requests. Doing so once a turn lets it take them as one batch.
    pub fn wake_fetchers(&mut self) {
        for (source, state) in Source::ALL.into_iter().zip(&mut self.sources) {
            if std::mem::take(&mut state.must_wake) {
                self.queues.queue(source, self.core).wake_fetcher();
            }
        }
    }

    /// The next request that has been answered in time. Pass it to `give_back` afterwards.
    pub fn next_answered(&mut self) -> Option<(ConnectionToken, Box<FetchRequest>)> {
        loop {
            let request = self.queues.next_answered(self.core)?;
            let Waiter { token, source, parked_at, .. } = self.waiters.remove(request.waiter);
            self.sources[source as usize].waiting -= 1;
            match token {
                Some(token) => {
                    self.stats.fetches[source as usize].latency.record(parked_at.elapsed(), 1);
                    return Some((token, request));
                }
                None => self.give_back(request),
            }
        }
    }

    pub fn give_back(&mut self, request: Box<FetchRequest>) {
        if self.spares.len() < SPARE_REQUESTS {
            self.spares.push(request);
        }
    }

    /// Gives up on the requests whose deadline is before `now`, and returns their connections.
    pub fn take_overdue(&mut self, now: Instant) -> Vec<ConnectionToken> {
        let mut overdue = Vec::new();
        for (_, waiter) in &mut self.waiters {
            if now >= waiter.parked_at + FETCH_DEADLINE
                && let Some(token) = waiter.token.take()
            {
                self.stats.fetches[waiter.source as usize].timeouts.add(1);
                overdue.push(token);
            }
        }
        overdue
    }
}

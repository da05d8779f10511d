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
        source != Source::Disk || self.sources[source as usize].waiting >= self.parked_max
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::*;
    use crate::edge::serving::testing::{TestEdge, link, request};
    use crate::edge::serving::{Connection, Context, Fetched, Freshness, Layers, Wait};
    use crate::edge::shared::fetch::{Answer, Fetch};
    use crate::link::{Domain, RedirectStatus};
    use crate::table::{Residency, SHARDS};
    use crate::wire::Record;
    use crate::wire::routing::{Prefix, Routing};

    const TOKEN: ConnectionToken = ConnectionToken { socket: 0, generation: 0 };

    /// One connection to an edge whose fetchers the test plays.
    struct Client {
        edge: TestEdge,
        fetches: ParkedFetches,
        connection: Connection,
        cx: Context,
    }

    impl Client {
        fn new(residency: Residency) -> Self {
            let edge = TestEdge::new();
            (0..SHARDS).for_each(|shard| edge.shared.table.set_residency(shard, residency));
            let (fetches, cx) = (ParkedFetches::new(&edge.shared, 0, 1), Context::new(edge.shared.clone(), 0));
            Self { edge, fetches, connection: Connection::new(0, Layers::default()), cx }
        }

        fn get(&mut self, target: &str) -> &mut Self {
            self.connection.receive(request("GET", target).as_bytes(), &mut self.cx);
            self
        }

        #[track_caller]
        fn expect_fetch(&mut self, source: Source) -> Fetch {
            assert_eq!(self.connection.take_wait(true), Some(Wait::Fetch(source)));
            assert!(self.fetches.park(TOKEN, source, None, |request| {
                self.connection.describe_fetch(request, &mut self.cx);
            }));
            self.edge.shared.fetches.take(source, 0, 1).remove(0)
        }

        fn resume(&mut self) -> &mut Self {
            let (_, request) = self.fetches.next_answered().unwrap();
            self.connection.end_fetch_wait(Fetched::Answered(&request), &mut self.cx);
            self
        }

        #[track_caller]
        fn answer(&mut self, source: Source, answer: Answer) -> &mut Self {
            self.expect_fetch(source).answer(answer);
            self.resume()
        }

        #[track_caller]
        fn confirm(&mut self) -> &mut Self {
            assert_eq!(self.connection.take_wait(true), Some(Wait::Feed));
            self.connection.end_feed_wait(Freshness::Confirmed, &mut self.cx);
            self
        }

        #[track_caller]
        fn expect_status(&mut self, status: u16) -> &mut Self {
            let output = String::from_utf8(self.connection.take_output(&mut self.cx).unwrap()).unwrap();
            assert!(output.starts_with(&format!("HTTP/1.1 {status} ")), "{output}");
            self.connection.sent(&mut self.cx);
            self
        }
    }

    fn encoded(record: Record) -> Vec<u8> {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        bytes
    }

    #[test]
    fn an_answer_is_served_once_and_never_enters_the_hot_cache() {
        let (mut client, record) = (Client::new(Residency::Nothing), encoded(link("sale")));
        for _ in 0..4 {
            client.get("/sale").answer(Source::Disk, Answer::Exact(&record)).expect_status(302);
        }
    }

    #[test]
    fn a_404_takes_a_search_that_began_after_the_feed_was_read() {
        let mut client = Client::new(Residency::Nothing);
        client.get("/gone").get("/also-gone").answer(Source::Disk, Answer::Absent).confirm();
        client.answer(Source::Spelling, Answer::Missing).expect_status(404);
        // That read of the feed covers the request that had already arrived, and no later one.
        client.answer(Source::Spelling, Answer::Missing).expect_status(404);
        client.get("/gone").answer(Source::Disk, Answer::Absent).confirm();
        client.answer(Source::Spelling, Answer::Unavailable).expect_status(503);
    }

    #[test]
    fn a_bounded_edge_asks_the_writer_for_what_its_table_lacks_or_has_lost() {
        let mut client = Client::new(Residency::Nothing);
        client.edge.shared.fetches.set_bounded(true);
        for local in [Answer::Absent, Answer::Unavailable] {
            client.get("/sale.").answer(Source::Disk, local);
            client.answer(Source::Writer, Answer::Near(&encoded(link("sale")))).expect_status(302);
        }

        drop(client.get("/sale").answer(Source::Disk, Answer::Absent).expect_fetch(Source::Writer));
        client.resume().expect_status(503);
    }

    fn prefix_field(has_links_below: bool) -> Vec<u8> {
        let mut optional = Vec::new();
        Prefix { has_links_below }.encode(&mut optional);
        Routing::encode(Some(b"https://files.example/"), &Default::default(), &mut optional);
        optional
    }

    fn prefix(optional: &[u8]) -> Record<'_> {
        Record {
            destination: None,
            must_understand: true,
            optional,
            status: RedirectStatus::Temporary,
            ..link("files")
        }
    }

    #[test]
    fn a_prefix_answers_for_a_link_that_was_not_fetched_only_in_an_outage_and_never_a_post() {
        let mut client = Client::new(Residency::All);
        client.edge.store(&prefix(&prefix_field(true)));
        client.edge.shared.fetches.set_bounded(true);
        client.edge.shared.synced.store(true, Ordering::Release);
        client.get("/files/private").answer(Source::Writer, Answer::Unavailable).expect_status(503);

        client.edge.shared.fetches.set_writers_down(true);
        client.get("/files/private").answer(Source::Writer, Answer::Unavailable).expect_status(307);
        client.connection.receive(request("POST", "/files/private").as_bytes(), &mut client.cx);
        client.answer(Source::Writer, Answer::Unavailable).expect_status(503);

        // The queue is full, or the disk is slow.
        client.get("/files/private").connection.take_wait(true).unwrap();
        client.connection.end_fetch_wait(Fetched::Failed, &mut client.cx);
        client.expect_status(503);
    }

    #[test]
    fn other_spellings_below_a_prefix_are_searched_for_only_if_links_are_there_and_only_a_miss_waits_for_the_feed() {
        let mut client = Client::new(Residency::Nothing);
        client.edge.shared.synced.store(true, Ordering::Release);
        let [alone, above_links] = [false, true].map(|has_links| encoded(prefix(&prefix_field(has_links))));
        client.get("/files/%C3%A9").answer(Source::Disk, Answer::BelowPrefix(&alone)).expect_status(307);
        client.get("/files/%C3%A9").answer(Source::Disk, Answer::BelowPrefix(&above_links));
        client.answer(Source::Spelling, Answer::BelowPrefix(&above_links)).expect_status(307);

        client.get("/other/%C3%A9").answer(Source::Disk, Answer::Absent).answer(Source::Spelling, Answer::Missing);
        client.confirm().answer(Source::Spelling, Answer::Missing).expect_status(404);
    }

    #[test]
    fn an_answer_is_not_used_if_the_hosts_domain_has_changed() {
        let mut client = Client::new(Residency::All);
        client.edge.shared.fetches.set_bounded(true);
        client.get("/sale").expect_fetch(Source::Writer).answer(Answer::Missing);

        let domain = Arc::new(Domain { id: crate::link::DomainId(7), host: "go.example".into(), ..Domain::default() });
        client.edge.shared.domains.rcu(|domains| domains.with([&domain]));
        assert_eq!(client.resume().expect_fetch(Source::Writer).key().domain, domain.id);
    }

    #[test]
    fn a_request_that_is_parked_in_an_upgrade_is_fetched_by_the_new_binary() {
        let mut client = Client::new(Residency::Nothing);
        drop(client.get("/sale").expect_fetch(Source::Disk));
        client.fetches.next_answered().unwrap();

        let bytes = postcard::to_stdvec(&client.connection.into_snapshot(Vec::new())).unwrap();
        client.connection = Connection::from_snapshot(postcard::from_bytes(&bytes).unwrap());
        client.confirm().answer(Source::Spelling, Answer::Exact(&encoded(link("sale")))).expect_status(302);
    }

    #[test]
    fn requests_share_a_fetch_and_keep_their_places_until_it_is_answered() {
        let Client { edge, mut fetches, .. } = Client::new(Residency::Nothing);
        let park = |fetches: &mut ParkedFetches, source, visitor: u8| {
            let visitor = CallerId::anonymous([192, 0, 2, visitor].into());
            fetches.park(TOKEN, source, Some(visitor), |request| request.ask_for(link("sale").key, false))
        };

        // The limit is one request for each source, and the reserve is one more.
        assert_eq!([1, 1, 1].map(|visitor| park(&mut fetches, Source::Writer, visitor)), [true, true, false]);
        assert!(park(&mut fetches, Source::Disk, 1));
        let shared_fetch = edge.shared.fetches.take(Source::Writer, 0, 10);
        assert_eq!((shared_fetch.len(), shared_fetch[0].visitors().count()), (1, 2));

        let parked_at = fetches.waiters[0].parked_at;
        assert!(fetches.take_overdue(parked_at + FETCH_DEADLINE / 2).is_empty());
        assert_eq!(fetches.take_overdue(Instant::now() + FETCH_DEADLINE).len(), 3);
        assert!(!park(&mut fetches, Source::Writer, 2));

        drop(shared_fetch);
        assert!(fetches.next_answered().is_none());
        assert!(park(&mut fetches, Source::Writer, 2));
    }

    #[test]
    fn a_visitor_who_fills_the_core_leaves_room_for_others() {
        let dir = tempfile::tempdir().unwrap();
        let opened = crate::table::Table::open(dir.path()).unwrap();
        let (shared, _) =
            Shared::new(opened.table, opened.manifest.get(), &opened.domains, Default::default(), 1, 16).unwrap();
        let mut fetches = ParkedFetches::new(&shared, 0, 16);
        let mut park = |visitor: u8| {
            fetches.park(TOKEN, Source::Disk, Some(CallerId::anonymous([192, 0, 2, visitor].into())), |_| {})
        };

        assert_eq!((0..100).filter(|_| park(1)).count(), 16 + 2);
        // A visitor shares its allowance with another once in 4,096 times, so two are tried.
        assert!(park(2) || park(3));
    }
}

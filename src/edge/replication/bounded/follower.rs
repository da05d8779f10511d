//! A bounded edge's reads of the feed, which carry the codes that visitors are waiting for.
//!
//! There is one read at a time, and what the reads bring is stored in that order, so a fetch cannot undo an edit.
//! Visitors do not wait for the disk: while a page is being stored, the reads only fetch.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::candidates::{BATCH_COST_MAX, Candidates, FetchedLink, FetchedLinks};
use super::fetch_queue::{FetchQueue, Queued};
use super::storage::{Changes, Storage};
use crate::edge::fetch::WriterFetches;
use crate::edge::replication::follower::{POLL_INTERVAL, READ_INTERVAL_MIN};
use crate::edge::replication::replica::{FeedState, Replica};
use crate::edge::shared::Shared;
use crate::edge::shared::fetch::{Answer, Fetch};
use crate::edge::writers::{Writers, refusal_status};
use crate::link::LinkKey;
use crate::link::time::Time;
use crate::table::Arrival;
use crate::telemetry::ErrorThrottle;
use crate::wire::Cursor;
use crate::wire::feed::{DIVERGED_STATUS, FeedRequest, PageHeader, START_OVER_STATUS};
use crate::wire::fetch::{BoundedRequest, Wanted, WantedCode};
use crate::wire::record::Records;
use crate::wire::routing::Routing;

/// A page with more links than this is a bulk of changes.
const FEW_CHANGES_MAX: usize = 256;
/// Fetched links that wait to be stored may take this much. Further ones are only served.
const UNSTORED_BYTES_MAX: usize = 8 << 20;
/// After storing fetched links, the next ones gather for this long for each, so that a busy edge stores large batches.
const GATHER_TIME: Duration = Duration::from_micros(500);
const GATHER_TIME_MAX: Duration = Duration::from_millis(50);
/// If a read fails sooner than this, as while a writer restarts, a request waits for one more try. Tries are then this
/// far apart.
const QUICK_RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// `carom serve` starts its writer after its edge. So for this long after the start, requests wait for a first read to
/// succeed, as far as their deadline allows.
const START_GRACE: Duration = Duration::from_secs(5);
/// A 0.1.0 writer answers a read from cursor 0 with a large page, so that is not asked for often.
const OLD_WRITER_RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// A code that visitors are waiting for.
struct Want {
    fetch: Fetch,
    candidates: Candidates,
    /// Other cases cost many lookups, so they are tried only once the code itself is known not to exist.
    has_untried_cases: bool,
}

/// What one read looks up.
#[derive(Default)]
struct Batch {
    wants: Vec<Queued<Want>>,
    /// Much clicked links that nobody is waiting for.
    warm_codes: Vec<WantedCode>,
}

/// Where the last page of the feed has left the edge. That page may not be stored yet.
#[derive(Clone, Copy)]
struct Position {
    cursor: Cursor,
    domains_rev: u64,
}

/// Fetched links that wait to be stored.
#[derive(Default)]
struct Unstored {
    records: Vec<u8>,
    hashes: HashSet<u64>,
}

pub struct Follower<'a> {
    writers: &'a Writers,
    fetches: &'a WriterFetches,
    shared: &'a Shared,
    replica: Arc<Replica>,
    storage: Arc<Storage>,
    queue: FetchQueue<Want>,
    batch_cost_max: usize,
    warm_up: mpsc::Receiver<Vec<WantedCode>>,
    /// What `warm_up` has sent for the next read.
    warm_codes: Vec<WantedCode>,
    /// Codes that do not exist. As on a full edge, they get their answer once every earlier change has been applied.
    misses: Vec<Fetch>,
    unstored: Unstored,
    /// `None` if the next read must be for a page.
    position: Option<Position>,
    /// `None` once a read has succeeded.
    grace_ends_at: Option<Instant>,
    is_failing: bool,
    /// The last read failed within `QUICK_RETRY_INTERVAL`, and not because the writer refused it.
    has_failed_quickly: bool,
    next_page_at: Instant,
    next_store_at: Instant,
    /// The task that is storing, and holds the lock on the `FeedState`.
    storing: JoinSet<()>,
}

impl Batch {
    fn wanted(&self) -> Wanted {
        let candidates = || self.wants.iter().map(|queued| &queued.item.candidates);
        Wanted {
            exact: candidates().flat_map(|codes| &codes.exact).chain(&self.warm_codes).cloned().collect(),
            any_case: candidates().flat_map(|codes| &codes.any_case).cloned().collect(),
        }
    }
}

impl<'a> Follower<'a> {
    pub fn new(
        writers: &'a Writers,
        fetches: &'a WriterFetches,
        shared: &'a Shared,
        storage: Arc<Storage>,
        warm_up: mpsc::Receiver<Vec<WantedCode>>,
    ) -> Self {
        let now = Instant::now();
        Self {
            writers,
            fetches,
            shared,
            replica: storage.replica.clone(),
            storage,
            queue: FetchQueue::new(now),
            batch_cost_max: BATCH_COST_MAX,
            warm_up,
            warm_codes: Vec::new(),
            misses: Vec::new(),
            unstored: Unstored::default(),
            position: None,
            grace_ends_at: Some(now + START_GRACE),
            is_failing: false,
            has_failed_quickly: false,
            next_page_at: now,
            next_store_at: now,
            storing: JoinSet::new(),
        }
    }

    /// Runs until the rebuilder has replaced the table with a whole one. Returns the requests that are then unanswered.
    pub async fn run(mut self) -> Vec<Fetch> {
        let mut errors = ErrorThrottle::new("follow the feed and fetch links");
        loop {
            self.until_work().await;
            let started = Instant::now();
            let feed_state = self.replica.feed_state.clone().try_lock_owned().ok();
            if !self.replica.is_bounded() {
                return self.queue.drain().map(|want| want.fetch).chain(self.misses).collect();
            }

            let result = self.step(feed_state).await;
            if let Err(error) = &result {
                self.fail(error);
            }
            if result.is_err() || !self.is_failing {
                errors.report(result);
            }
            let interval = if self.has_failed_quickly { QUICK_RETRY_INTERVAL } else { READ_INTERVAL_MIN };
            sleep_until((started + interval).into()).await;
        }
    }

    async fn until_work(&mut self) {
        while self.storing.try_join_next().is_some() {}
        let next_page = sleep_until(self.next_page_at.into());
        if self.refuses_requests() {
            return self.refuse_requests_during(next_page).await;
        }

        let has_work = !self.misses.is_empty()
            || !self.unstored.records.is_empty()
            || !self.warm_codes.is_empty()
            || self.position.is_none();
        if self.queue.is_empty() && (self.is_failing || !has_work) {
            tokio::select! {
                () = self.fetches.until_requested() => {}
                () = next_page => {}
                Some(codes) = self.warm_up.recv(), if self.warm_codes.is_empty() => self.warm_codes = codes,
            }
        }
        if self.warm_codes.is_empty() {
            self.warm_codes = self.warm_up.try_recv().unwrap_or_default();
        }

        for fetch in self.fetches.take(usize::MAX) {
            let (group, candidates) = (self.queue.group_of(fetch.visitors()), Candidates::of(fetch.key(), false));
            let cost = candidates.cost();
            self.queue.push(Want { has_untried_cases: fetch.ignore_case(), fetch, candidates }, group, cost);
        }
    }

    /// While the writers hang or refuse this edge, a request gets its 503 at once.
    fn refuses_requests(&self) -> bool {
        self.is_failing && !self.has_failed_quickly
    }

    async fn refuse_requests_during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                () = self.fetches.until_requested(), if self.refuses_requests() => {
                    drop(self.fetches.take(usize::MAX));
                    self.shared.wake_cores();
                }
            }
        }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        (self.is_failing, self.position) = (true, None);
        self.next_page_at = self.next_page_at.max(Instant::now() + POLL_INTERVAL);
        // An old writer still serves the feed, and its edits need eviction to make room.
        if !error.is::<CannotFetch>() {
            self.set_following(false);
        }

        if !(self.is_in_grace() && self.has_failed_quickly) {
            self.queue.drain().for_each(drop);
        }
        self.misses.clear();
        self.shared.wake_cores();
    }

    fn is_in_grace(&self) -> bool {
        self.grace_ends_at.is_some_and(|end| Instant::now() < end)
    }

    fn set_following(&self, is_following: bool) {
        if let Some(evictor) = &self.storage.evictor {
            evictor.set_following(is_following);
        }
    }

    /// Makes at most one read. `feed_state` is `None` while something is being stored.
    async fn step(&mut self, feed_state: Option<OwnedMutexGuard<FeedState>>) -> anyhow::Result<()> {
        let now = Instant::now();
        if let Some(feed_state) = feed_state {
            if self.position.is_none() || !self.misses.is_empty() || now >= self.next_page_at {
                return self.read_page(feed_state).await;
            }
            if !self.unstored.records.is_empty() && now >= self.next_store_at {
                self.store(feed_state, None, Vec::new());
            }
        }

        match self.position {
            Some(position) => self.fetch_only(position).await,
            None => Ok(()),
        }
    }

    fn take_batch(&mut self) -> Batch {
        let had_requests = !self.queue.is_empty();
        let wants = self.queue.take(Instant::now(), self.batch_cost_max, |want| want.fetch.is_expired());
        if had_requests && wants.is_empty() {
            // Expired requests may have been dropped, and their places are free only once the loops know.
            self.shared.wake_cores();
        }
        let has_room = self.unstored.records.len() < UNSTORED_BYTES_MAX / 2;
        Batch { wants, warm_codes: if has_room { take(&mut self.warm_codes) } else { Vec::new() } }
    }

    async fn read(&mut self, request: &FeedRequest) -> anyhow::Result<Bytes> {
        let started = Instant::now();
        let page = self.refuse_requests_during(self.writers.feed(request)).await;
        self.grace_ends_at = self.grace_ends_at.filter(|_| page.is_err());
        let has_failed = page.as_ref().is_err_and(|error| refusal_status(error).is_none());
        self.shared.fetches.set_writers_down(has_failed);
        self.has_failed_quickly = has_failed && started.elapsed() < QUICK_RETRY_INTERVAL;
        page
    }

    async fn fetch_only(&mut self, Position { cursor, domains_rev }: Position) -> anyhow::Result<()> {
        let batch = self.take_batch();
        if batch.wants.is_empty() && batch.warm_codes.is_empty() {
            return Ok(());
        }

        let bounded = Some(BoundedRequest { wanted: batch.wanted(), ..BoundedRequest::default() });
        let request = FeedRequest { cursor, domains_rev: Some(domains_rev), bounded, ..self.replica.request() };
        let page = self.read(&request).await?;
        let (header, _, fetched) = PageHeader::decode_with_fetched(&page)?;
        if header.has_more_domains {
            self.position = None;
        }
        self.answer(batch, &header, fetched)
    }

    async fn read_page(&mut self, mut feed_state: OwnedMutexGuard<FeedState>) -> anyhow::Result<()> {
        let (progress, has_limit) = (self.replica.progress(), self.storage.evictor.is_some());
        let is_at_start = progress.cursor.rev == 0;
        if is_at_start && !has_limit {
            feed_state.must_start_over = true;
            bail!("the table must be downloaded first");
        }

        let batch = if is_at_start || self.is_in_grace() { Batch::default() } else { self.take_batch() };
        let entries_after = progress.partial.and_then(|partial| partial.entries_after);
        let bounded = Some(BoundedRequest { wants_changes: true, entries_after, wanted: batch.wanted() });
        let request = FeedRequest { domains_rev: Some(feed_state.domains.rev), bounded, ..self.replica.request() };
        let (read_at, page) = (Instant::now(), self.read(&request).await);

        let status = page.as_ref().err().and_then(refusal_status);
        self.replica.set_diverged(status == Some(DIVERGED_STATUS));
        feed_state.must_start_over = status == Some(START_OVER_STATUS);
        feed_state.feed_format = None;
        if feed_state.must_start_over && has_limit {
            tracing::warn!("syncing afresh: the table is emptied, and links are fetched as they are requested");
            return self.start_over(batch, &mut feed_state).await;
        }

        let page = page?;
        let (mut header, changes, fetched) = PageHeader::decode_with_fetched(&page)?;
        feed_state.feed_format = Some(header.format);
        if is_at_start {
            return self.start_at_head(header, &mut feed_state).await;
        }
        if has_limit && self.replica.is_outdated(&feed_state) {
            tracing::info!("the table is from an earlier release, so it is emptied and its links are fetched again");
            return self.start_over(batch, &mut feed_state).await;
        }

        self.replica.store_domains(&mut header, &mut feed_state).await?;
        self.set_following(true);
        let position = Position { cursor: header.cursor, domains_rev: feed_state.domains.rev };
        self.position = (!header.has_more_domains).then_some(position);
        let lacks_entries = header.bounded.is_some_and(|page| page.entries_after.is_some());
        self.next_page_at = if header.complete && !lacks_entries { read_at + POLL_INTERVAL } else { read_at };

        // A damaged shard may have held the record of the table's newest commit, so that is stored with the entries.
        let asked = if entries_after.is_some() { Cursor::default() } else { request.cursor };
        let by_shard = self.replica.group_by_shard(&header, changes, asked)?;
        let is_bulk = Records::new(changes).nth(FEW_CHANGES_MAX).is_some();
        let arrival = if is_bulk { Arrival::ChangedInBulk } else { Arrival::Changed };

        // A writer that cannot fetch still brings the edits of the links that the table holds.
        let answered = self.answer(batch, &header, fetched);
        self.misses.retain(|fetch| !fetch.is_expired());
        let misses = if header.complete { take(&mut self.misses) } else { Vec::new() };
        self.store(feed_state, Some(Changes { header, by_shard, arrival, read_at }), misses);
        self.is_failing = answered.is_err();
        answered
    }

    async fn start_over(&mut self, batch: Batch, feed_state: &mut FeedState) -> anyhow::Result<()> {
        self.put_back(batch.wants);
        self.set_following(false);
        (self.position, self.unstored, *feed_state) = (None, Unstored::default(), FeedState::default());
        self.is_failing = false;
        self.storage.forget_cursor().await
    }

    async fn start_at_head(&mut self, mut header: PageHeader, feed_state: &mut FeedState) -> anyhow::Result<()> {
        if header.bounded.is_none() {
            self.next_page_at = Instant::now() + OLD_WRITER_RETRY_INTERVAL;
            return Err(CannotFetch.into());
        }

        self.is_failing = false;
        feed_state.domains.take(&mut header, &self.replica.served_domains());
        if header.has_more_domains {
            return Ok(());
        }
        self.storage.start_at_head(&header, take(&mut feed_state.domains).unstored).await
    }

    fn put_back(&mut self, wants: Vec<Queued<Want>>) {
        for queued in wants.into_iter().rev() {
            self.queue.put_back(queued, None);
        }
    }

    /// Answers the requests that a read has settled, and queues the others again.
    fn answer(&mut self, batch: Batch, header: &PageHeader, fetched: &[u8]) -> anyhow::Result<()> {
        let has_all_wanted = header.bounded.ok_or(CannotFetch)?.has_all_wanted;
        let mut links = FetchedLinks::decode(fetched).context("a record was damaged on its way from the writer")?;
        for WantedCode(domain, code) in &batch.warm_codes {
            if let Some(link) = links.get(LinkKey { domain: *domain, code: code.as_bytes() }) {
                self.offer(link, header);
            }
        }

        let (now, asked, mut unsettled) = (Instant::now(), batch.wants.len(), Vec::new());
        let is_applied = header.complete && header.cursor == self.replica.progress().cursor;
        for mut queued in batch.wants {
            let Want { fetch, has_untried_cases, .. } = &queued.item;
            if let Some(link) = links.get(fetch.key()) {
                self.count_unless_clicked(link);
                self.offer(link, header);
                queued.item.fetch.answer(Answer::Exact(link.encoded));
                continue;
            }
            if !has_all_wanted {
                unsettled.push(queued);
                continue;
            }

            let prefix = links.prefix(fetch.key(), fetch.ignore_case());
            match prefix {
                Some(_) => self.queue.charge_below_prefix(&queued, now),
                None => self.queue.charge_miss(&queued, now),
            }
            if *has_untried_cases {
                let candidates = Candidates::of(fetch.key(), true);
                let cost = candidates.cost();
                (queued.item.candidates, queued.item.has_untried_cases) = (candidates, false);
                self.queue.put_back(queued, Some(cost));
                continue;
            }
            let fetch = queued.item.fetch;
            if let Some(link) = prefix {
                self.count_unless_clicked(link);
                self.offer(link, header);
            }
            match prefix.or_else(|| links.nearest(fetch.key(), fetch.ignore_case())) {
                Some(link) => fetch.answer(Answer::Near(link.encoded)),
                None if is_applied => fetch.answer(Answer::Missing),
                None => self.misses.push(fetch),
            }
        }

        // If the links were too large for one page, ask for fewer. A request that is too large by itself gets a 503.
        if has_all_wanted {
            self.batch_cost_max = BATCH_COST_MAX.min(2 * self.batch_cost_max);
        } else if !header.has_more_domains {
            if asked == 1 && batch.warm_codes.is_empty() {
                unsettled.clear();
            }
            self.batch_cost_max = (asked / 2).max(1);
        }
        self.put_back(unsettled);
        if asked > 0 {
            self.shared.wake_cores();
        }
        Ok(())
    }

    /// Popularity is counted from clicks, and a link that is closed or has expired gets none.
    fn count_unless_clicked(&self, FetchedLink { record, .. }: FetchedLink) {
        let has_expired = |expiry: i64| expiry <= Time::now().unix_ms();
        let destination = record.destination.or_else(|| Routing::of(&record)?.long_url);
        if let Some(quota) = &self.replica.quota
            && (destination.is_none() || record.expires_at_ms.is_some_and(has_expired))
        {
            quota.popularity.add(self.replica.table().hash(record.key), 1);
        }
    }

    /// Keeps a fetched link for the table. One that is newer than the cursor's commit is left to the feed, or the table
    /// could hold a change that a restored database lacks without the edge noticing.
    fn offer(&mut self, FetchedLink { record, encoded }: FetchedLink, header: &PageHeader) {
        let Unstored { records, hashes } = &mut self.unstored;
        if header.cursor.latest_head.is_some_and(|head| record.rev <= head.rev)
            && records.len() < UNSTORED_BYTES_MAX
            && hashes.insert(self.replica.table().hash(record.key).0)
        {
            records.extend_from_slice(encoded);
        }
    }

    /// Stores the fetched links and `changes` in the background, and then answers `misses`.
    fn store(&mut self, feed_state: OwnedMutexGuard<FeedState>, changes: Option<Changes>, misses: Vec<Fetch>) {
        let Unstored { records, hashes } = take(&mut self.unstored);
        self.next_store_at = Instant::now() + GATHER_TIME_MAX.min(GATHER_TIME * hashes.len() as u32);

        let (storage, fetched) = (self.storage.clone(), self.replica.group_links_by_shard(&records));
        self.storing.spawn(async move {
            let is_stored = storage.store(fetched, changes).await;
            drop(feed_state);
            if !misses.is_empty() {
                for fetch in misses {
                    fetch.answer(if is_stored { Answer::Missing } else { Answer::Unavailable });
                }
                storage.replica.wake_cores();
            }
        });
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the writer is too old to serve an edge with --table-bytes-max, so links that the table lacks get 503; upgrade the writers"
)]
struct CannotFetch;

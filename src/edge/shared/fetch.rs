//! The queues on which a loop asks for a link that it cannot find in memory, and gets the answer.
//!
//! An answer carries the record itself, so no eviction can come between the two. Requests share a fetch only if they
//! were taken from the queue together, so every answer comes from a read that began after its request arrived.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use super::inbox::Inbox;
use crate::admission::CallerId;
use crate::link::{DomainId, LinkKey};
use crate::table::spellings::SpellingBuffer;

/// How long a request waits for a fetch before it gets a 503.
pub const FETCH_DEADLINE: Duration = Duration::from_millis(1_500);
/// The room that a request keeps for the record of its answer. The fetcher makes more for a longer record.
const RECORD_BYTES: usize = 512;

/// Where a fetch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The table's files, for exactly the requested code, or else a prefix that it spells exactly.
    Disk,
    /// The table's files, for the code, a prefix in any spelling, or the code's nearest spelling. That last answer, and
    /// a miss, count only once the feed has confirmed that the table is current.
    Spelling,
    /// A writer, for a code that a bounded edge does not hold.
    Writer,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Disk, Self::Spelling, Self::Writer];
}

/// The result of a fetch. A record is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// The record of the requested code.
    Exact(&'a [u8]),
    /// The table lacks the code, which is below a prefix, and this is the record that answers it.
    BelowPrefix(&'a [u8]),
    /// No link has the requested code, and this is the record of its nearest spelling, or from a writer, of its prefix.
    Near(&'a [u8]),
    /// No link has the code, a prefix of it or a near spelling of it.
    Missing,
    /// The table lacks the code, which does not prove that no link has it.
    Absent,
    Unavailable,
}

impl Answer<'_> {
    /// The same kind of answer, with `record` if it is a kind that has one.
    fn with_record(self, record: &[u8]) -> Answer<'_> {
        match self {
            Self::Exact(_) => Answer::Exact(record),
            Self::BelowPrefix(_) => Answer::BelowPrefix(record),
            Self::Near(_) => Answer::Near(record),
            Self::Missing => Answer::Missing,
            Self::Absent => Answer::Absent,
            Self::Unavailable => Answer::Unavailable,
        }
    }
}

/// One parked request's question, and later its answer. The loop uses it again, so that parking allocates nothing.
pub struct FetchRequest {
    core: usize,
    pub source: Source,
    /// The loop's number for the parked request.
    pub waiter: usize,
    pub parked_at: Instant,
    /// Usually not set if the source is the disk, which serves requests in order.
    pub visitor: Option<CallerId>,
    domain: DomainId,
    code: Vec<u8>,
    ignore_case: bool,
    /// Its record is in `record`.
    answer: Answer<'static>,
    record: Vec<u8>,
}

impl FetchRequest {
    pub fn new(core: usize) -> Box<Self> {
        Box::new(Self {
            core,
            source: Source::Disk,
            waiter: 0,
            parked_at: Instant::now(),
            visitor: None,
            domain: DomainId::DEFAULT,
            code: Vec::with_capacity(size_of::<SpellingBuffer>()),
            ignore_case: false,
            answer: Answer::Unavailable,
            record: Vec::with_capacity(RECORD_BYTES),
        })
    }

    pub fn ask_for(&mut self, key: LinkKey, ignore_case: bool) {
        (self.domain, self.ignore_case) = (key.domain, ignore_case);
        self.code.clear();
        self.code.extend_from_slice(key.code);
    }

    pub fn asks_for(&self, key: LinkKey, ignore_case: bool) -> bool {
        self.question() == (key.domain.0, key.code, ignore_case)
    }

    pub fn answer(&self) -> Answer<'_> {
        self.answer.with_record(&self.record)
    }

    fn question(&self) -> (u32, &[u8], bool) {
        (self.domain.0, &self.code, self.ignore_case)
    }

    fn set_answer(&mut self, answer: Answer) {
        self.record.clear();
        self.record.shrink_to(RECORD_BYTES);
        if let Answer::Exact(record) | Answer::BelowPrefix(record) | Answer::Near(record) = answer {
            self.record.extend_from_slice(record);
        }
        self.answer = answer.with_record(&[]);
    }
}

/// The requests that wait for one fetcher.
pub struct RequestQueue {
    requests: ArrayQueue<Box<FetchRequest>>,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl RequestQueue {
    fn new(capacity: usize) -> Self {
        Self { requests: ArrayQueue::new(capacity), wake: OnceLock::new() }
    }

    /// Says how to wake the queue's fetcher. A loop calls `wake`, so it must not block.
    pub fn attach(&self, wake: impl Fn() + Send + Sync + 'static) {
        assert!(self.wake.set(Box::new(wake)).is_ok(), "a queue has one fetcher");
    }

    pub fn push(&self, request: Box<FetchRequest>) {
        assert!(self.requests.push(request).is_ok(), "the queue has a place for every parked request");
    }

    pub fn wake_fetcher(&self) {
        if let Some(wake) = self.wake.get() {
            wake();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

struct CoreQueues {
    disk: RequestQueue,
    spelling: RequestQueue,
    /// One for each source.
    answers: [Inbox<Box<FetchRequest>>; Source::ALL.len()],
}

pub struct FetchQueues {
    cores: Box<[CoreQueues]>,
    writer: RequestQueue,
    is_bounded: CachePadded<AtomicBool>,
    writers_are_down: AtomicBool,
}

impl FetchQueues {
    /// A core may have `requests_max` unanswered requests for each source.
    pub fn new(cores: usize, requests_max: usize) -> Self {
        let queues = |_| CoreQueues {
            disk: RequestQueue::new(requests_max),
            spelling: RequestQueue::new(requests_max),
            answers: Source::ALL.map(|_| Inbox::new(requests_max)),
        };
        Self {
            cores: (0..cores).map(queues).collect(),
            writer: RequestQueue::new(cores * requests_max),
            is_bounded: CachePadded::default(),
            writers_are_down: AtomicBool::new(false),
        }
    }

    /// All cores share the queue for the writer.
    pub fn queue(&self, source: Source, core: usize) -> &RequestQueue {
        match source {
            Source::Disk => &self.cores[core].disk,
            Source::Spelling => &self.cores[core].spelling,
            Source::Writer => &self.writer,
        }
    }

    /// Whether the edge is bounded, and so asks a writer for the codes that its table lacks.
    pub fn is_bounded(&self) -> bool {
        self.is_bounded.load(Ordering::Acquire)
    }

    pub fn set_bounded(&self, is_bounded: bool) {
        self.is_bounded.store(is_bounded, Ordering::Release);
    }

    /// Whether a bounded edge's last read failed on every writer. A writer that refuses the edge is not down.
    pub fn writers_are_down(&self) -> bool {
        self.writers_are_down.load(Ordering::Acquire)
    }

    pub fn set_writers_down(&self, are_down: bool) {
        self.writers_are_down.store(are_down, Ordering::Release);
    }

    /// Takes up to `max` requests, oldest first. Those for one code share a fetch.
    pub fn take(self: &Arc<Self>, source: Source, core: usize, max: usize) -> Vec<Fetch> {
        let queue = self.queue(source, core);
        let mut requests: Vec<_> = std::iter::from_fn(|| queue.requests.pop()).take(max).collect();
        requests.sort_by(|a, b| a.question().cmp(&b.question()));

        let mut fetches: Vec<Fetch> = Vec::with_capacity(requests.len());
        for request in requests {
            match fetches.last_mut() {
                Some(last) if last.requests[0].question() == request.question() => last.requests.push(request),
                _ => fetches.push(Fetch { queues: self.clone(), requests: vec![request] }),
            }
        }
        fetches.sort_by_key(|fetch| fetch.requests[0].parked_at);
        fetches
    }

    pub fn next_answered(&self, core: usize) -> Option<Box<FetchRequest>> {
        self.cores[core].answers.iter().find_map(Inbox::pop)
    }
}

/// The requests for one code. Dropping a fetch answers them with `Answer::Unavailable`.
pub struct Fetch {
    queues: Arc<FetchQueues>,
    #[allow(clippy::vec_box, reason = "the boxes go back to the loops")]
    requests: Vec<Box<FetchRequest>>,
}

impl Fetch {
    /// The code is a percent-decoded path, and so may be any bytes.
    pub fn key(&self) -> LinkKey<'_> {
        LinkKey { domain: self.requests[0].domain, code: &self.requests[0].code }
    }

    pub fn ignore_case(&self) -> bool {
        self.requests[0].ignore_case
    }

    /// Who asked, as far as that is known.
    pub fn visitors(&self) -> impl Iterator<Item = CallerId> {
        self.requests.iter().filter_map(|request| request.visitor)
    }

    /// Whether every request is past its deadline.
    pub fn is_expired(&self) -> bool {
        self.requests.iter().all(|request| request.parked_at.elapsed() >= FETCH_DEADLINE)
    }

    /// The caller must then wake the loops, once for a whole round of answers.
    pub fn answer(mut self, answer: Answer) {
        self.send(answer);
    }

    fn send(&mut self, answer: Answer) {
        for mut request in self.requests.drain(..) {
            request.set_answer(answer);
            let is_sent = self.queues.cores[request.core].answers[request.source as usize].push(request).is_ok();
            assert!(is_sent, "the queue has a place for every parked request");
        }
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.send(Answer::Unavailable);
    }
}

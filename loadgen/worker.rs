//! One core's connections and its loop.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use carom::uring::{Event, Ring, SocketId, explain_refusal};
use socket2::{Domain, Socket, Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::links::{Links, Saved};
use crate::options::Options;
use crate::report::Counts;
use crate::requests::{Request, Requests};
use crate::response::Response;
use crate::{response, seed};

const SECOND_NS: u64 = 1_000_000_000;
/// How long to wait for outstanding responses once sending has stopped.
const DRAIN_TIMEOUT_NS: u64 = 10 * SECOND_NS;
/// The pause after a broken connection, so that a server that is down is not hammered.
const RECONNECT_PAUSE_NS: u64 = SECOND_NS / 50;

/// What the threads share while they run.
#[derive(Default)]
pub struct SharedState {
    pub responses: AtomicU64,
    /// Set by SIGINT or SIGTERM: send no more, and report.
    pub stop: Arc<AtomicBool>,
}

pub struct Job<'a> {
    pub options: &'a Options,
    pub links: &'a Links,
    pub saved: &'a Saved,
    pub shared: &'a SharedState,
    pub address: SocketAddr,
    pub number: usize,
    pub of: usize,
}

/// One connection, or its replacement after a close. It sends a batch of requests, and sends the next batch only when
/// every response has arrived.
#[derive(Default)]
struct ConnectionSlot {
    socket: Option<SocketId>,
    /// Requests, and when each was meant to be sent.
    in_flight: VecDeque<(Request, u64)>,
    input: Vec<u8>,
    is_sending: bool,
    /// The server has said that it will close.
    is_closing: bool,
    /// We asked the server to close. It should close first, so that TIME_WAIT falls on its side.
    asked_close: bool,
    is_listed_free: bool,
}

/// Checks responses, and counts the results.
struct Checker<'a> {
    job: &'a Job<'a>,
    requests: Requests<'a>,
    counts: Counts,
    created: Vec<(String, String)>,
    now_ns: u64,
}

struct Worker<'a> {
    checker: Checker<'a>,
    ring: Ring,
    slots: Vec<ConnectionSlot>,
    lane_of: Vec<usize>,
    free: VecDeque<usize>,
    paused: VecDeque<(usize, u64)>,
    /// Requests that a server left unanswered when it announced a close.
    again: VecDeque<(Request, u64)>,
    spare_buffers: Vec<Vec<u8>>,
    issued: u64,
    unanswered: usize,
    is_exhausted: bool,
}

pub fn run(job: Job) -> anyhow::Result<Counts> {
    let slots = (job.options.connections as usize + job.of - 1 - job.number) / job.of;
    let requests = Requests::new(job.options, job.links, job.number, job.of);
    let mut worker = Worker {
        checker: Checker { job: &job, requests, counts: Counts::default(), created: Vec::new(), now_ns: 0 },
        ring: Ring::new(slots).map_err(|error| anyhow!(explain_refusal(&error)))?,
        slots: (0..slots).map(|_| ConnectionSlot { is_listed_free: true, ..ConnectionSlot::default() }).collect(),
        lane_of: Vec::new(),
        free: (0..slots).collect(),
        paused: VecDeque::new(),
        again: VecDeque::new(),
        spare_buffers: Vec::new(),
        issued: 0,
        unanswered: 0,
        is_exhausted: false,
    };
    (0..slots).try_for_each(|slot| worker.connect(slot).map(drop))?;
    worker.run()?;
    Ok(worker.checker.counts)
}

impl Worker<'_> {
    fn run(&mut self) -> anyhow::Result<()> {
        let Job { options, shared, saved, .. } = *self.checker.job;
        let (started, mut end_ns, mut reported) = (Instant::now(), options.duration.as_nanos() as u64, 0);
        loop {
            let now_ns = self.checker.now_ns;
            if self.is_exhausted && self.again.is_empty() || shared.stop.load(Relaxed) {
                end_ns = end_ns.min(now_ns);
            }
            if now_ns < end_ns {
                self.send_due()?;
            } else if self.unanswered == 0 || now_ns > end_ns + DRAIN_TIMEOUT_NS {
                self.finish(end_ns);
                return Ok(());
            }
            let until_due_ns = self
                .due_ns(self.issued)
                .filter(|_| !self.free.is_empty() && now_ns < end_ns)
                .map(|due| due.saturating_sub(now_ns));
            self.ring.wait(Duration::from_nanos(if options.spin {
                0
            } else {
                until_due_ns.unwrap_or(u64::MAX).min(RECONNECT_PAUSE_NS)
            }))?;
            self.checker.now_ns = started.elapsed().as_nanos() as u64;
            self.handle_events();
            if !self.checker.created.is_empty() {
                saved.append(
                    self.checker.created.iter().map(|(code, destination)| (code.as_str(), destination.as_str())),
                )?;
                self.checker.created.clear();
            }
            if self.checker.counts.responses() >= reported + 100 {
                shared.responses.fetch_add(
                    self.checker.counts.responses() - std::mem::replace(&mut reported, self.checker.counts.responses()),
                    Relaxed,
                );
            }
        }
    }

    /// When this thread's request of that number should be sent, at a fixed rate.
    #[inline]
    fn due_ns(&self, number: u64) -> Option<u64> {
        let job = self.checker.job;
        job.options.rate.map(|rate| ((number * job.of as u64 + job.number as u64) as f64 * 1e9 / rate as f64) as u64)
    }

    #[inline]
    fn next_request(&mut self) -> Option<(Request, u64)> {
        if let Some(again) = self.again.pop_front() {
            return Some(again);
        }
        let now_ns = self.checker.now_ns;
        let intended_ns = Some(self.due_ns(self.issued).unwrap_or(now_ns)).filter(|&due| due <= now_ns)?;
        let request = self.checker.requests.next();
        self.issued += u64::from(request.is_some());
        self.is_exhausted = request.is_none();
        Some((request?, intended_ns))
    }

    fn send_due(&mut self) -> anyhow::Result<()> {
        while let Some((slot, _)) = self.paused.pop_front_if(|(_, until_ns)| *until_ns <= self.checker.now_ns) {
            self.free.push_back(slot);
        }
        while let Some(&number) = self.free.front() {
            let Some(mut next) = self.next_request() else { break };
            self.free.pop_front();
            let mut out = self.spare_buffers.pop().unwrap_or_default();
            loop {
                let closes = self.checker.requests.draws_reconnect();
                self.checker.requests.write(&next.0, closes, &mut out);
                let slot = &mut self.slots[number];
                slot.in_flight.push_back(next);
                (slot.asked_close, slot.is_sending, slot.is_listed_free) = (closes, true, false);
                self.unanswered += 1;
                let has_room = !closes && slot.in_flight.len() < self.checker.job.options.pipeline.into();
                match has_room.then(|| self.next_request()).flatten() {
                    Some(more) => next = more,
                    None => break,
                }
            }
            let socket = self.slots[number].socket.map_or_else(|| self.connect(number), Ok)?;
            self.ring.send(socket, out, false);
        }
        Ok(())
    }

    fn connect(&mut self, slot: usize) -> anyhow::Result<SocketId> {
        let address = self.checker.job.address;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
            .context("cannot open another connection")?;
        // It finishes in the background, and the first receive reports a failure.
        let _ = socket.connect(&address.into());
        if self.checker.job.options.pipeline > 1 {
            socket.set_tcp_nodelay(true)?;
        }
        let id = self.ring.attach(socket.into());
        self.lane_of.resize(self.lane_of.len().max(id + 1), 0);
        (self.lane_of[id], self.slots[slot].socket) = (slot, Some(id));
        self.checker.counts.connections += 1;
        Ok(id)
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.ring.next_event() {
            let (id, has_ended) = match event {
                Event::Received(id, bytes) => {
                    let slot = &mut self.slots[self.lane_of[id]];
                    self.unanswered -= slot.in_flight.len();
                    let is_sane = self.checker.read(slot, bytes, false);
                    self.unanswered += slot.in_flight.len();
                    (id, !is_sane || slot.is_closing && !slot.asked_close)
                }
                Event::Sent(id, mut buffer) => {
                    buffer.clear();
                    self.spare_buffers.push(buffer);
                    self.slots[self.lane_of[id]].is_sending = false;
                    (id, false)
                }
                Event::Ended(id) | Event::Failed(id) | Event::Unsent(Some(id), _) => (id, true),
                Event::Unsent(None, _) | Event::Accepted(..) | Event::AcceptFailed(_) => continue,
            };
            let number = self.lane_of[id];
            if has_ended {
                self.disconnect(number);
            }
            let slot = &mut self.slots[number];
            if slot.in_flight.is_empty() && !(slot.is_sending || slot.asked_close || slot.is_listed_free) {
                slot.is_listed_free = true;
                self.free.push_back(number);
            }
        }
    }

    fn disconnect(&mut self, number: usize) {
        let slot = &mut self.slots[number];
        self.ring.close(slot.socket.take().expect("the slot is connected"));
        self.unanswered -= slot.in_flight.len();
        self.checker.read(slot, &[], true);
        if slot.is_closing {
            self.again.extend(slot.in_flight.drain(..));
        } else if let Some((request, _)) = slot.in_flight.front() {
            let path = self.checker.requests.describe(request);
            self.checker.counts.broken += slot.in_flight.drain(..).len() as u64;
            self.checker
                .counts
                .note(|| format!("{path}: the connection was refused, reset or closed before an answer"));
            slot.is_listed_free = true;
            self.paused.push_back((number, self.checker.now_ns + RECONNECT_PAUSE_NS));
        }
        slot.input.clear();
        (slot.is_sending, slot.is_closing, slot.asked_close) = (false, false, false);
    }

    fn finish(&mut self, end_ns: u64) {
        // Requests that were due and never left have waited too. Leaving them out would flatter the server.
        while let Some(due_ns) = self.due_ns(self.issued).filter(|&due| due < end_ns && !self.is_exhausted) {
            self.checker.time(due_ns);
            self.checker.counts.unsent += 1;
            self.issued += 1;
        }
        self.checker.counts.broken += self.unanswered as u64;
        self.checker.counts.elapsed = Duration::from_nanos(self.checker.now_ns);
        if self.unanswered > 0 {
            self.checker.counts.note(|| format!("{} requests were never answered", self.unanswered));
        }
    }
}

impl Checker<'_> {
    /// Records how long a request has waited, unless it belongs to the warm-up.
    #[inline]
    fn time(&mut self, intended_ns: u64) {
        if self.job.options.warm_up.is_none_or(|warm_up| u128::from(intended_ns) >= warm_up.as_nanos()) {
            self.counts.latency_ns.saturating_record(self.now_ns - intended_ns);
        }
    }

    /// Checks the responses that `bytes` completes. Returns false if the connection can no longer be used.
    #[inline]
    fn read(&mut self, slot: &mut ConnectionSlot, bytes: &[u8], at_end: bool) -> bool {
        let mut held = std::mem::take(&mut slot.input);
        let mut rest = if held.is_empty() {
            bytes
        } else {
            held.extend_from_slice(bytes);
            &held
        };
        while !rest.is_empty() {
            let response = match response::parse(rest, at_end) {
                Ok(None) => break,
                Ok(Some(response)) if let Some((request, intended_ns)) = slot.in_flight.pop_front() => {
                    self.time(intended_ns);
                    self.check(&request, &response);
                    response
                }
                _ => {
                    self.counts.wrong += 1;
                    self.counts.note(|| {
                        format!("not an answer to any request: {}", rest[..rest.len().min(80)].escape_ascii())
                    });
                    return false;
                }
            };
            slot.is_closing |= response.closes;
            rest = &rest[response.len..];
        }
        slot.input.extend_from_slice(rest);
        true
    }

    #[inline]
    fn check(&mut self, request: &Request, response: &Response) {
        let (expected, is_right, count) = match *request {
            Request::Follow(target) => {
                let is_redirect = target.status / 100 == 3;
                (
                    target.status,
                    !is_redirect || xxh3_64(response.location) == target.location_hash,
                    &mut self.counts.redirects,
                )
            }
            Request::Miss(_) => (self.job.options.miss_status, true, &mut self.counts.misses),
            Request::Create(number) => {
                let link = serde_json::from_slice(response.body)
                    .ok()
                    .map(|link: carom::wire::api::Link| (link.short_code, link.long_url));
                let link =
                    link.filter(|(_, long_url)| response.status == 201 && *long_url == seed::destination(number));
                (201, link.map(|link| self.created.push(link)).is_some(), &mut self.counts.creates)
            }
        };
        if response.status == expected && is_right {
            *count += 1;
            return;
        }
        *(if response.status == 503 { &mut self.counts.unavailable } else { &mut self.counts.wrong }) += 1;
        self.counts.note(|| match self.requests.describe(request) {
            path if response.status != expected => format!("{path}: status {}, not {expected}", response.status),
            path if expected == 201 => format!("{path}: not the link that was asked for"),
            path => format!("{path}: wrong Location {}", response.location.escape_ascii()),
        });
    }
}

//! One core's connections and its loop.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use carom::config::pin_this_thread;
use carom::uring::{Event, Ring, SocketId, explain_refusal};
use rustls::ClientConfig;
use socket2::{Domain, Socket, Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::links::{Links, Saved};
use crate::options::Options;
use crate::report::Counts;
use crate::requests::{Request, Requests};
use crate::response::Response;
use crate::server::Server;
use crate::tls::Session;
use crate::{response, seed, tls};

const SECOND_NS: u64 = 1_000_000_000;
/// How long to wait for outstanding responses once sending has stopped.
const DRAIN_TIMEOUT_NS: u64 = 10 * SECOND_NS;
/// The pause after a broken connection, so that a server that is down is not hammered.
const RECONNECT_PAUSE_NS: u64 = SECOND_NS / 50;
/// How many handshakes a thread has in progress while it opens its first connections.
const OPENING_HANDSHAKES_MAX: usize = 256;

/// What the threads share while they run.
pub struct SharedState {
    pub responses: AtomicU64,
    /// Set by SIGINT or SIGTERM, or by a thread that cannot start: send no more, and report.
    pub stop: Arc<AtomicBool>,
    /// The workers and the main thread meet here when the first connections are open, and the clock then starts.
    pub connected: Barrier,
}

impl SharedState {
    pub fn new(workers: usize) -> Self {
        Self { responses: AtomicU64::new(0), stop: Arc::default(), connected: Barrier::new(workers + 1) }
    }
}

pub struct Job<'a> {
    pub options: &'a Options,
    pub links: &'a Links,
    pub saved: &'a Saved,
    pub shared: &'a SharedState,
    pub server: &'a Server,
    pub core: usize,
    pub number: usize,
    pub of: usize,
}

/// One connection, or its replacement after a close. It sends a batch of requests, and sends the next batch only when
/// every response has arrived.
#[derive(Default)]
struct ConnectionSlot {
    socket: Option<SocketId>,
    /// Its place in `Server::hosts`.
    host: usize,
    /// With `--resume`, each slot has its own, which holds its tickets.
    tls_config: Option<Arc<ClientConfig>>,
    session: Option<Session>,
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
    /// What the latest bytes from a TLS connection decrypted to.
    plaintext: Vec<u8>,
    /// The latest handshake or record that TLS refused.
    tls_error: Option<anyhow::Error>,
    issued: u64,
    unanswered: usize,
    is_exhausted: bool,
}

pub fn run(job: Job) -> anyhow::Result<Counts> {
    let opened = Worker::open(&job);
    if opened.is_err() {
        job.shared.stop.store(true, Relaxed);
    }
    job.shared.connected.wait();

    let mut worker = opened?;
    worker.run()?;
    Ok(worker.checker.counts)
}

impl<'a> Worker<'a> {
    fn open(job: &'a Job) -> anyhow::Result<Self> {
        pin_this_thread(&[job.core])?;
        let slots = (job.options.connections as usize + job.of - 1 - job.number) / job.of;
        let shared_config = job.server.tls.as_ref().map(|tls| Arc::new(tls.config.clone()));
        let slot = |number| ConnectionSlot {
            host: (number * job.of + job.number) % job.server.hosts.len(),
            tls_config: match &shared_config {
                Some(config) if job.options.resume => Some(Arc::new(tls::resuming(config))),
                config => config.clone(),
            },
            is_listed_free: true,
            ..ConnectionSlot::default()
        };

        let requests = Requests::new(job.options, job.links, &job.server.hosts, job.number, job.of);
        let mut worker = Worker {
            checker: Checker { job, requests, counts: Counts::default(), created: Vec::new(), now_ns: 0 },
            ring: Ring::new(slots).map_err(|error| anyhow!(explain_refusal(&error)))?,
            slots: (0..slots).map(slot).collect(),
            lane_of: Vec::new(),
            free: (0..slots).collect(),
            paused: VecDeque::new(),
            again: VecDeque::new(),
            spare_buffers: Vec::new(),
            plaintext: Vec::new(),
            tls_error: None,
            issued: 0,
            unanswered: 0,
            is_exhausted: false,
        };
        for first in (0..slots).step_by(OPENING_HANDSHAKES_MAX) {
            worker.open_slots(first..slots.min(first + OPENING_HANDSHAKES_MAX))?;
        }
        Ok(worker)
    }

    /// Connects these slots, and waits for their handshakes.
    fn open_slots(&mut self, numbers: std::ops::Range<usize>) -> anyhow::Result<()> {
        for number in numbers.clone() {
            self.connect(number)?;
        }

        let (started, job) = (Instant::now(), self.checker.job);
        let is_handshaking = |slot: &ConnectionSlot| slot.session.as_ref().is_some_and(Session::is_handshaking);
        while self.slots[numbers.clone()].iter().any(is_handshaking) && !job.shared.stop.load(Relaxed) {
            let timeout = Duration::from_nanos(DRAIN_TIMEOUT_NS);
            ensure!(started.elapsed() < timeout, "{} did not finish a TLS handshake in {timeout:?}", job.options.url);
            self.ring.wait(Duration::from_nanos(RECONNECT_PAUSE_NS))?;
            self.handle_events();
        }
        self.tls_error.take().map_or(Ok(()), Err)
    }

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
            if self.checker.counts.responses() > reported {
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
            let socket = self.slots[number].socket.map_or_else(|| self.connect(number), Ok)?;
            let mut out = self.spare_buffers.pop().unwrap_or_default();
            loop {
                let (closes, slot) = (self.checker.requests.draws_reconnect(), &mut self.slots[number]);
                self.checker.requests.write(&next.0, slot.host, closes, &mut out);
                slot.in_flight.push_back(next);
                // An idle slot passes for listed, so that it is never listed again.
                (slot.asked_close, slot.is_listed_free) = (closes, self.checker.job.options.idle);
                self.unanswered += 1;
                let has_room = !closes && slot.in_flight.len() < self.checker.job.options.pipeline.into();
                match has_room.then(|| self.next_request()).flatten() {
                    Some(more) => next = more,
                    None => break,
                }
            }

            let slot = &mut self.slots[number];
            if let Some(session) = &mut slot.session {
                session.queue(&out);
                out.clear();
                self.spare_buffers.push(out);
                self.send_tls(number);
            } else {
                slot.is_sending = true;
                self.ring.send(socket, out, false);
            }
        }
        Ok(())
    }

    /// Sends what the slot's session has ready, if it has a session and no send in flight.
    #[inline]
    fn send_tls(&mut self, number: usize) {
        let slot = &mut self.slots[number];
        if let (Some(session), Some(socket)) = (&mut slot.session, slot.socket)
            && !slot.is_sending
            && session.has_output()
        {
            let mut out = self.spare_buffers.pop().unwrap_or_default();
            session.take_output(&mut out);
            slot.is_sending = true;
            self.ring.send(socket, out, false);
        }
    }

    fn connect(&mut self, number: usize) -> anyhow::Result<SocketId> {
        let job = self.checker.job;
        let (address, slot) = (job.server.address, &mut self.slots[number]);
        // A session belongs to one host.
        if !job.options.resume {
            slot.host = (self.checker.counts.connections as usize * job.of + job.number) % job.server.hosts.len();
        }
        if let (Some(config), Some(tls)) = (&slot.tls_config, &job.server.tls) {
            slot.session = Some(Session::new(config.clone(), tls.names[slot.host].clone())?);
        }

        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
            .context("cannot open another connection")?;
        // It finishes in the background, and the first receive reports a failure.
        let _ = socket.connect(&address.into());
        if job.options.pipeline > 1 || slot.session.is_some() {
            socket.set_tcp_nodelay(true)?;
        }
        let id = self.ring.attach(socket.into());
        self.lane_of.resize(self.lane_of.len().max(id + 1), 0);
        (self.lane_of[id], slot.socket) = (number, Some(id));
        self.checker.counts.connections += 1;
        self.send_tls(number);
        Ok(id)
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.ring.next_event() {
            let (id, has_ended) = match event {
                Event::Received(id, bytes) => {
                    let slot = &mut self.slots[self.lane_of[id]];
                    self.unanswered -= slot.in_flight.len();
                    let is_sane = self.checker.receive(slot, bytes, &mut self.plaintext).unwrap_or_else(|error| {
                        self.tls_error = Some(error);
                        false
                    });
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
            self.send_tls(number);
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
        } else if self.checker.job.options.idle {
            self.checker.counts.broken += 1;
            self.checker.counts.note(|| "the server closed an idle connection".into());
        }
        slot.input.clear();
        slot.session = None;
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

    /// `read` for bytes from the socket. Fails if TLS refuses them, which also counts as a wrong response.
    #[inline]
    fn receive(&mut self, slot: &mut ConnectionSlot, bytes: &[u8], plaintext: &mut Vec<u8>) -> anyhow::Result<bool> {
        let Some(session) = &mut slot.session else { return Ok(self.read(slot, bytes, false)) };
        plaintext.clear();
        match session.receive(bytes, plaintext) {
            Ok(None) => {}
            Ok(Some(negotiated)) => self.counts.add_handshake(negotiated),
            Err(error) => {
                let error = error.context(format!("TLS with {} failed", self.job.server.hosts[slot.host]));
                self.counts.wrong += 1;
                self.counts.note(|| format!("{error:#}"));
                return Err(error);
            }
        }
        Ok(self.read(slot, plaintext, false))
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
                let compared = self.job.options.location_bytes.and_then(|len| response.location.get(..len));
                (
                    target.status,
                    !is_redirect || xxh3_64(compared.unwrap_or(response.location)) == target.location_hash,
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

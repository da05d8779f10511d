//! One connection's state machine: it decodes requests and keeps their responses in order. It does no I/O and reads no
//! clock. The loop gives it bytes and the time.

mod context;
mod phase;
mod snapshot;
#[cfg(test)]
mod tests;
mod timeouts;
mod tls;
#[cfg(test)]
mod tls_tests;

use std::mem::take;

use super::buffers::OUTPUT_HIGH_WATER_BYTES;
use super::handler::{Fetched, Freshness, Outcome};
use super::transport::{Layers, Session, Transport};
use crate::edge::shared::fetch::FetchRequest;
use crate::edge::shared::visit::{FORM_BYTES_MAX, GuardedLink};
use crate::http::response::{CONTINUE, Persistence, Prepared};
use crate::http::{Decoder, Event, HEAD_BYTES_MAX, Method, Rejection, RequestHead};
pub use context::Context;
use phase::Phase;
pub use phase::Wait;
pub use snapshot::ConnectionSnapshot;
use snapshot::SavedPhase;

/// What the loop should do with the socket, once all output is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Close,
    Linger,
}

/// The result of the last wait for the feed. It also holds for pipelined requests that had arrived before that wait,
/// so that a pipeline of misses waits once.
#[derive(Clone, Copy, Default)]
struct FeedResult {
    freshness: Freshness,
    /// How many more bytes of input it holds for.
    covers_bytes: usize,
}

pub struct Connection {
    pub(super) transport: Transport,
    decoder: Decoder,
    phase: Phase,
    /// Received and not yet decoded.
    input: Vec<u8>,
    /// The request that cannot be answered yet: its head, and its body if that is kept.
    held: Vec<u8>,
    /// How much more is kept of a body that is not for the API or the console.
    form_bytes_left: usize,
    /// The link that the held request names, while that is about to wait for a writer's decision.
    guarded_link: Option<Box<GuardedLink>>,
    output: Vec<u8>,
    /// The size of the send in flight.
    sending_bytes: usize,
    feed_result: FeedResult,
    peer_is_done: bool,
    has_responded: bool,
    phase_since_ms: u64,
    sending_since_ms: u64,
}

impl Connection {
    pub fn new(now_ms: u64, layers: Layers) -> Self {
        Self {
            transport: Transport::new(layers),
            decoder: Decoder::default(),
            phase: Phase::Head,
            input: Vec::new(),
            held: Vec::new(),
            // Only a connection that an upgrade hands over in the middle of a body uses this value.
            form_bytes_left: FORM_BYTES_MAX,
            guarded_link: None,
            output: Vec::new(),
            sending_bytes: 0,
            feed_result: FeedResult::default(),
            peer_is_done: false,
            has_responded: false,
            phase_since_ms: now_ms,
            sending_since_ms: now_ms,
        }
    }

    /// Takes bytes from the socket, and handles the requests that they complete.
    #[inline]
    pub fn receive(&mut self, bytes: &[u8], cx: &mut Context) {
        if let Phase::Closing { linger } = &mut self.phase {
            *linger = true;
            return;
        }
        // The time limit on a head runs from its first byte.
        if self.phase == Phase::Head && self.is_between_requests() && self.transport.is_open() {
            self.phase_since_ms = cx.now_ms;
        }
        if self.transport.is_plain() { self.receive_http(bytes, cx) } else { self.receive_through_transport(bytes, cx) }
    }

    /// In `Phase::Head`, whether no part of the next request has arrived.
    #[inline]
    fn is_between_requests(&self) -> bool {
        self.input.is_empty() && self.transport.buffered_bytes() == 0
    }

    #[inline(never)]
    fn receive_through_transport(&mut self, bytes: &[u8], cx: &mut Context) {
        match self.transport.strip_proxy_header(bytes, &mut cx.buffers) {
            Ok(rest) if self.transport.session().is_some() => self.receive_tls(rest, cx),
            Ok(rest) => self.receive_http(rest, cx),
            Err(rejection) => self.reject(rejection, cx),
        }
    }

    #[inline]
    fn receive_http(&mut self, bytes: &[u8], cx: &mut Context) {
        if self.input.is_empty() {
            let used = self.advance(bytes, cx);
            if used < bytes.len() {
                cx.buffers.ensure_allocated(&mut self.input).extend_from_slice(&bytes[used..]);
            }
        } else {
            self.input.extend_from_slice(bytes);
            self.resume(cx);
        }
    }

    /// Notes that the peer will send no more.
    pub fn receive_end(&mut self) {
        self.peer_is_done = true;
    }

    /// Decodes and handles requests from `input` until one has to wait or the output backs up. Returns the number of
    /// bytes used.
    #[inline]
    fn advance(&mut self, input: &[u8], cx: &mut Context) -> usize {
        let mut rest = input;
        // How many bytes at the end of the input have not been prefetched for.
        let mut unseen_len = input.len();
        cx.handler.prefetch(input);
        while matches!(self.phase, Phase::Head | Phase::Body { .. }) && self.output.len() < OUTPUT_HIGH_WATER_BYTES {
            let is_pipelined = self.phase == Phase::Head && (1..input.len()).contains(&rest.len());
            if is_pipelined && rest.len() <= unseen_len {
                unseen_len = rest.len() - cx.handler.prefetch_pipeline(rest);
            }
            let (event, used) = match self.decoder.decode(rest) {
                Ok(Some(step)) => step,
                Ok(None) => break,
                Err(rejection) => {
                    self.reject(rejection, cx);
                    break;
                }
            };
            rest = &rest[used..];
            match self.feed_result.covers_bytes.checked_sub(used) {
                Some(left) => self.feed_result.covers_bytes = left,
                None => self.feed_result = FeedResult::default(),
            }

            match event {
                Event::Head(head) if head.has_body() => self.begin_body(&head, cx),
                Event::Head(head) => {
                    if !self.dispatch(head, rest.is_empty(), None, cx) {
                        cx.buffers.ensure_allocated(&mut self.held).extend_from_slice(head.raw);
                    }
                }
                Event::Body(bytes) if self.phase == (Phase::Body { keep: true }) => self.held.extend_from_slice(bytes),
                Event::End => self.dispatch_held(rest.is_empty(), None, cx),
                Event::Body(bytes) => {
                    let kept = &bytes[..bytes.len().min(self.form_bytes_left)];
                    self.form_bytes_left -= kept.len();
                    self.held.extend_from_slice(kept);
                }
                Event::Progress => {}
            }
        }
        match &mut self.phase {
            Phase::Closing { linger } => {
                *linger |= !rest.is_empty();
                input.len()
            }
            _ => input.len() - rest.len(),
        }
    }

    /// Handles the input that is buffered.
    pub fn resume(&mut self, cx: &mut Context) {
        let mut input = take(&mut self.input);
        let used = self.advance(&input, cx);
        if used == input.len() {
            cx.buffers.give_back(input);
        } else {
            input.drain(..used);
            self.input = input;
        }
    }

    fn begin_body(&mut self, head: &RequestHead, cx: &mut Context) {
        (self.phase, self.phase_since_ms) = (Phase::Body { keep: cx.handler.is_for_writer(head) }, cx.now_ms);
        cx.buffers.ensure_allocated(&mut self.held).extend_from_slice(head.raw);
        // The extra byte shows that a form was too large.
        self.form_bytes_left = FORM_BYTES_MAX + 1;
        if head.expects_continue {
            cx.buffers.ensure_allocated(&mut self.output).extend_from_slice(CONTINUE);
        }
    }

    /// Handles a complete request. Returns false if the request has to wait. `is_last` means that no input follows it.
    #[inline]
    fn dispatch(&mut self, mut head: RequestHead, is_last: bool, fetched: Option<Fetched>, cx: &mut Context) -> bool {
        if self.must_close_soon(cx) && is_last {
            head.persistence = Persistence::Close;
        }
        let start = self.output.len();
        match cx.handler.handle(
            &head,
            self.transport.client,
            self.feed_result.freshness,
            fetched,
            cx.buffers.ensure_allocated(&mut self.output),
        ) {
            Outcome::Responded => {
                cx.stats.visits.count(&self.output[start..]);
                cx.responded += 1;
                self.finish_request(head.persistence, cx);
                return true;
            }
            Outcome::NeedsFeed => self.phase = Phase::MustWait(Wait::Feed),
            Outcome::NeedsWriter => self.phase = Phase::MustWait(Wait::Writer),
            Outcome::NeedsVisit => {
                (self.phase, self.guarded_link) = (Phase::MustWait(Wait::Visit), cx.handler.take_guarded_link());
            }
            Outcome::NeedsFetch(source) => self.phase = Phase::MustWait(Wait::Fetch(source)),
        }
        if self.output.is_empty() {
            cx.buffers.give_back(take(&mut self.output));
        }
        false
    }

    fn dispatch_held(&mut self, is_last: bool, fetched: Option<Fetched>, cx: &mut Context) {
        let held = take(&mut self.held);
        if self.dispatch(held_head(&held), is_last, fetched, cx) {
            cx.buffers.give_back(held);
        } else {
            self.held = held;
        }
    }

    #[inline]
    fn finish_request(&mut self, persistence: Persistence, cx: &Context) {
        self.phase = if persistence == Persistence::Close { Phase::Closing { linger: false } } else { Phase::Head };
        (self.phase_since_ms, self.has_responded) = (cx.now_ms, true);
    }

    #[inline]
    fn must_close_soon(&self, cx: &Context) -> bool {
        cx.run_state.closes_connections(self.transport.is_tls())
    }

    /// Ends a connection that is between requests. With TLS, the client is sent a `close_notify` first.
    pub fn close_cleanly(&mut self, cx: &Context) {
        (self.phase, self.phase_since_ms) = (Phase::Closing { linger: false }, cx.now_ms);
    }

    /// Responds with an error, and ignores all further input. Before the end of a handshake, the error is unencrypted.
    #[cold]
    pub fn reject(&mut self, rejection: Rejection, cx: &mut Context) {
        if !self.transport.is_open() {
            self.transport.release(&mut cx.buffers);
        }
        cx.buffers.give_back(take(&mut self.input));
        cx.buffers.give_back(take(&mut self.held));
        let problem = Prepared::problem(rejection);
        cx.stats.visits.count(&problem.head);
        problem.write(cx.buffers.ensure_allocated(&mut self.output), cx.handler.date(), Persistence::Close, true);
        (self.phase, self.phase_since_ms) = (Phase::Closing { linger: true }, cx.now_ms);
    }

    /// What the current request has to wait for. Each wait is reported once, and a wait for the writer only if
    /// `may_proxy` is set.
    #[inline]
    pub fn take_wait(&mut self, may_proxy: bool) -> Option<Wait> {
        let Phase::MustWait(wait) = self.phase else { return None };
        if matches!(wait, Wait::Writer | Wait::Visit) && !may_proxy {
            return None;
        }
        let head = held_head(&self.held);
        self.phase = Phase::Waiting { persistence: head.persistence, with_body: head.method != Method::Head };
        match wait {
            Wait::Feed => {
                self.feed_result = FeedResult { freshness: Freshness::Unknown, covers_bytes: self.input.len() }
            }
            // The request may create a link, so an earlier read of the feed does not cover the requests after it.
            Wait::Writer => self.feed_result = FeedResult::default(),
            Wait::Fetch(_) | Wait::Visit => {}
        }
        Some(wait)
    }

    /// Ends a wait for the feed.
    pub fn end_feed_wait(&mut self, freshness: Freshness, cx: &mut Context) {
        self.feed_result.freshness = freshness;
        self.dispatch_held(self.input.is_empty(), None, cx);
        self.resume(cx);
    }

    /// Puts the link that the parked request names into `request`.
    pub fn describe_fetch(&self, request: &mut FetchRequest, cx: &mut Context) {
        cx.handler.describe_fetch(&held_head(&self.held), request);
    }

    pub fn end_fetch_wait(&mut self, fetched: Fetched, cx: &mut Context) {
        self.dispatch_held(self.input.is_empty(), Some(fetched), cx);
        self.resume(cx);
    }

    /// Takes the request that is waiting for the writer, and its link if it is a visit.
    pub fn take_proxy_request(&mut self, cx: &mut Context) -> (Vec<u8>, Option<Box<GuardedLink>>) {
        (cx.buffers.detach(&mut self.held), self.guarded_link.take())
    }

    /// Ends a wait for the writer.
    pub fn end_writer_wait(&mut self, reply: &Prepared, is_visit: bool, cx: &mut Context) {
        let Phase::Waiting { persistence, with_body } = self.phase else {
            unreachable!("only a waiting connection gets a response")
        };
        let persistence =
            if self.must_close_soon(cx) && self.input.is_empty() { Persistence::Close } else { persistence };
        let statuses = if is_visit { &cx.stats.visits } else { &cx.stats.proxied };
        statuses.count(&reply.head);
        reply.write(cx.buffers.ensure_allocated(&mut self.output), cx.handler.date(), persistence, with_body);
        self.finish_request(persistence, cx);
        self.resume(cx);
    }

    /// The next bytes to send, unless a send is in flight.
    #[inline]
    pub fn take_output(&mut self, cx: &mut Context) -> Option<Vec<u8>> {
        if self.sending_bytes > 0 {
            return None;
        }
        let bytes = match self.transport.session() {
            Some(_) => self.take_tls_output(cx),
            None if self.output.is_empty() => return None,
            None => take(&mut self.output),
        };
        if bytes.is_empty() {
            cx.buffers.give_back(bytes);
            return None;
        }
        (self.sending_bytes, self.sending_since_ms) = (bytes.len(), cx.now_ms);
        Some(bytes)
    }

    /// Whether the socket will be shut as soon as the send in flight ends.
    #[inline]
    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. })
    }

    /// Notes that the send in flight has finished.
    #[inline]
    pub fn sent(&mut self, cx: &mut Context) {
        self.sending_bytes = 0;
        // A handshake has one time limit for all of its steps.
        if self.transport.is_open() {
            self.phase_since_ms = cx.now_ms;
        }
        if !self.input.is_empty() || self.phase != Phase::Head {
            self.resume(cx);
        }
    }

    /// False once the peer has finished, and while so much input is waiting that the loop should stop reading.
    #[inline]
    pub fn wants_input(&self) -> bool {
        self.input.len() < HEAD_BYTES_MAX
            && !self.peer_is_done
            && !self.transport.session().is_some_and(Session::is_backed_up)
    }

    #[inline]
    pub fn ending(&self) -> Option<Ending> {
        match self.phase {
            _ if self.sending_bytes > 0 => None,
            Phase::Closing { linger: true } if !self.peer_is_done => Some(Ending::Linger),
            Phase::Closing { .. } => Some(Ending::Close),
            // A request may have come with the end of the handshake.
            Phase::Head if self.can_continue_handshake() && self.is_mid_handshake() => None,
            Phase::Head | Phase::Body { .. } if self.peer_is_done => Some(Ending::Close),
            _ => None,
        }
    }

    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.transport.buffered_bytes() + self.input.len() + self.held.len() + self.output.len() + self.sending_bytes
    }

    /// The bytes held of a request that is still arriving, and so can still be rejected. 0 if there is none.
    pub fn unfinished_bytes(&self) -> usize {
        if matches!(self.phase, Phase::Head | Phase::Body { .. }) { self.input.len() + self.held.len() } else { 0 }
    }

    /// The head and the body so far of a request that is parked, or whose body is arriving for the writer.
    pub fn held_request(&self) -> Option<&[u8]> {
        let is_held = matches!(self.phase, Phase::Body { keep: true } | Phase::MustWait(_) | Phase::Waiting { .. });
        (is_held && !self.held.is_empty()).then_some(&self.held)
    }

    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// The size so far of a request for the writer whose body is still arriving.
    pub fn upload_bytes(&self) -> Option<usize> {
        (self.phase == Phase::Body { keep: true }).then_some(self.held.len())
    }

    pub fn has_unsent_output(&self) -> bool {
        self.sending_bytes > 0 || !self.output.is_empty()
    }

    /// The state of a connection without TLS, for an upgrade. `unsent` is what the driver had not yet sent of the send in flight.
    pub fn into_snapshot(mut self, unsent: Vec<u8>) -> ConnectionSnapshot {
        let (phase, input) = match self.transport.take_partial_header() {
            Some(received) => (SavedPhase::ProxyHeader, received),
            None => (self.phase.into(), self.input),
        };
        ConnectionSnapshot {
            decoder: self.decoder,
            phase,
            input,
            held: self.held,
            output: [unsent, self.output].concat(),
            client: self.transport.client,
            peer_is_done: self.peer_is_done,
        }
    }

    /// Its timeouts run from time 0, which is when the new loop starts.
    pub fn from_snapshot(snapshot: ConnectionSnapshot) -> Self {
        let ConnectionSnapshot { decoder, phase, input, held, output, client, peer_is_done } = snapshot;
        let (transport, input) = match phase {
            SavedPhase::ProxyHeader => (Transport::awaiting_proxy_header(input), Vec::new()),
            _ => (Transport::plain(client), input),
        };
        Self {
            transport,
            decoder,
            phase: phase.into(),
            input,
            held,
            output,
            peer_is_done,
            ..Self::new(0, Layers::default())
        }
    }

    /// Returns the connection's buffers to the pool.
    pub fn release(mut self, cx: &mut Context) {
        self.transport.release(&mut cx.buffers);
        for buffer in [self.input, self.held, self.output] {
            cx.buffers.give_back(buffer);
        }
    }
}

fn held_head(held: &[u8]) -> RequestHead<'_> {
    RequestHead::parse(held).ok().flatten().expect("a held head has been parsed before")
}

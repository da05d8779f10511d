//! Passing a connection's input and output through its TLS session.

use std::mem::take;

use super::Connection;
use super::context::Context;
use super::phase::Phase;
use crate::edge::serving::transport::{Session, TlsError};
use crate::http::Rejection;

const PLAIN_HTTP: Rejection = Rejection { status: 400, detail: "this port speaks HTTPS; use an https:// URL" };

impl Connection {
    /// Takes ciphertext. A handshake's bytes are only kept, until the loop calls `continue_handshake`.
    #[inline]
    pub(super) fn receive_tls(&mut self, bytes: &[u8], cx: &mut Context) {
        let session = self.transport.session_mut().expect("the connection has TLS");
        session.receive(bytes, &mut cx.buffers);
        if session.is_established() {
            self.read_tls(cx);
        }
    }

    #[inline]
    pub fn can_continue_handshake(&self) -> bool {
        self.transport.session().is_some_and(Session::can_continue_handshake)
    }

    /// Whether the connection holds the state of a handshake that has not finished.
    pub fn is_mid_handshake(&self) -> bool {
        self.transport.session().is_some_and(Session::is_mid_handshake)
    }

    /// Takes the next step of the handshake, and handles any request that came with the last step.
    pub fn continue_handshake(&mut self, cx: &mut Context) {
        self.read_tls(cx);

        let handshakes = &cx.stats.handshakes;
        match self.transport.session() {
            Some(session) if session.is_established() => {
                if session.is_resumed() { &handshakes.resumed } else { &handshakes.full }.add(1);
                self.phase_since_ms = cx.now_ms;
            }
            _ if self.is_closing() => handshakes.failed.add(1),
            _ => {}
        }
    }

    #[inline]
    fn read_tls(&mut self, cx: &mut Context) {
        let session = self.transport.session_mut().expect("the connection has TLS");
        let mut plaintext = Vec::new();
        cx.buffers.ensure_allocated(&mut plaintext);
        let result = session.read(&cx.tls, &mut plaintext, &mut cx.buffers);
        self.peer_is_done |= session.peer_has_closed;

        match result {
            Ok(()) if plaintext.is_empty() => {}
            Ok(()) => self.receive_http(&plaintext, cx),
            Err(TlsError::PlainHttp) => self.reject(PLAIN_HTTP, cx),
            // A request may be parked, so the phase stays. The connection ends once that wait does.
            Err(TlsError::Fatal) if session.is_established() => self.peer_is_done = true,
            Err(TlsError::Fatal) => (self.phase, self.phase_since_ms) = (Phase::Closing { linger: true }, cx.now_ms),
        }
        cx.buffers.give_back(plaintext);
    }

    /// Takes the output, and returns it encrypted, behind any handshake messages.
    #[inline]
    pub(super) fn take_tls_output(&mut self, cx: &mut Context) -> Vec<u8> {
        let (is_closing, is_reading) = (self.is_closing(), matches!(self.phase, Phase::Head | Phase::Body { .. }));
        let session = self.transport.session_mut().expect("the connection has TLS");
        // A client's `close_notify` is answered once all of its requests have been.
        let is_last = is_closing || session.peer_has_closed && is_reading && self.output.is_empty();

        let ciphertext = session.write(&self.output, is_last, &mut cx.buffers);
        cx.buffers.give_back(take(&mut self.output));
        if session.is_finished() && !is_closing {
            // No response could be sent, so no further request may count as a click.
            cx.buffers.give_back(take(&mut self.input));
            self.peer_is_done = true;
        }
        ciphertext
    }
}

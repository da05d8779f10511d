//! The transport stage: whatever lies between a socket's bytes and HTTP. First comes the PROXY header, with which a
//! balancer reports its client's address, and then TLS.
//!
//! A plain connection does not pass through here: `Connection` checks `is_plain`, and decodes the bytes itself.

mod tls;

use std::mem::{replace, take};
use std::net::IpAddr;

use super::buffers::Buffers;
use crate::http::{Rejection, proxy_protocol};
pub use tls::{Session, TlsError};

/// What a listener's connections have before HTTP.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layers {
    pub proxy_header: bool,
    pub tls: bool,
}

pub struct Transport {
    state: State,
    /// The client's address from the PROXY header. Without that header it is the socket's peer if clicks' countries
    /// are recorded or a sink includes addresses, and otherwise `None`.
    pub client: Option<IpAddr>,
}

enum State {
    /// The socket's bytes are HTTP.
    Plain,
    /// `received` is the part of the header that has arrived.
    AwaitingProxyHeader {
        received: Vec<u8>,
        is_tls_next: bool,
    },
    Tls(Session),
}

impl State {
    fn after_proxy_header(is_tls: bool) -> Self {
        if is_tls { Self::Tls(Session::default()) } else { Self::Plain }
    }
}

impl Transport {
    pub fn new(layers: Layers) -> Self {
        let state = if layers.proxy_header {
            State::AwaitingProxyHeader { received: Vec::new(), is_tls_next: layers.tls }
        } else {
            State::after_proxy_header(layers.tls)
        };
        Self { state, client: None }
    }

    pub fn plain(client: Option<IpAddr>) -> Self {
        Self { state: State::Plain, client }
    }

    /// A plain connection that has received the start of its PROXY header.
    pub fn awaiting_proxy_header(received: Vec<u8>) -> Self {
        Self { state: State::AwaitingProxyHeader { received, is_tls_next: false }, client: None }
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self.state, State::Plain)
    }

    /// Whether the connection has TLS, or will have it after the PROXY header.
    #[inline]
    pub fn is_tls(&self) -> bool {
        matches!(self.state, State::Tls(_) | State::AwaitingProxyHeader { is_tls_next: true, .. })
    }

    /// Whether the PROXY header and the handshake, if there are any, are over.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_plain() || self.session().is_some_and(Session::is_established)
    }

    #[inline]
    pub fn session(&self) -> Option<&Session> {
        if let State::Tls(session) = &self.state { Some(session) } else { None }
    }

    #[inline]
    pub fn session_mut(&mut self) -> Option<&mut Session> {
        if let State::Tls(session) = &mut self.state { Some(session) } else { None }
    }

    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        match &self.state {
            State::Plain => 0,
            State::AwaitingProxyHeader { received, .. } => received.len(),
            State::Tls(session) => session.buffered_bytes(),
        }
    }

    /// Takes bytes from the socket, and returns the part of them that follows the PROXY header.
    #[inline]
    pub fn strip_proxy_header<'a>(&mut self, bytes: &'a [u8], buffers: &mut Buffers) -> Result<&'a [u8], Rejection> {
        let State::AwaitingProxyHeader { received, is_tls_next } = &mut self.state else { return Ok(bytes) };

        // A header that arrives in one piece, as nearly all do, is not copied.
        let earlier_len = received.len();
        let header = if earlier_len == 0 {
            proxy_protocol::parse(bytes)?
        } else {
            received.extend_from_slice(bytes);
            proxy_protocol::parse(received)?
        };

        let Some(header) = header else {
            if earlier_len == 0 {
                buffers.ensure_allocated(received).extend_from_slice(bytes);
            }
            return Ok(&[]);
        };
        buffers.give_back(take(received));
        (self.client, self.state) = (header.client, State::after_proxy_header(*is_tls_next));
        Ok(&bytes[header.len - earlier_len..])
    }

    /// Stops waiting for a PROXY header, and returns the part that had arrived. `None` if none was awaited.
    pub fn take_partial_header(&mut self) -> Option<Vec<u8>> {
        let State::AwaitingProxyHeader { received, .. } = &mut self.state else { return None };
        let received = take(received);
        self.state = State::Plain;
        Some(received)
    }

    /// Makes the transport plain, and returns its buffers to the pool.
    pub fn release(&mut self, buffers: &mut Buffers) {
        match replace(&mut self.state, State::Plain) {
            State::Plain => {}
            State::AwaitingProxyHeader { received, .. } => buffers.give_back(received),
            State::Tls(session) => session.release(buffers),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_header_is_removed_however_the_bytes_are_split() {
        let input = b"PROXY TCP4 192.0.2.1 192.0.2.2 1 443\r\nGET / HTTP/1.1\r\n";
        let mut buffers = Buffers::default();

        for piece_len in 1..=input.len() {
            let mut transport = Transport::awaiting_proxy_header(Vec::new());
            let mut http = Vec::new();
            for piece in input.chunks(piece_len) {
                http.extend_from_slice(transport.strip_proxy_header(piece, &mut buffers).unwrap());
            }

            assert_eq!(http, b"GET / HTTP/1.1\r\n");
            assert_eq!(transport.client, Some([192, 0, 2, 1].into()));
            assert!(transport.is_plain());
        }
    }

    #[test]
    fn a_proxy_header_is_required_where_it_is_expected_and_not_believed_elsewhere() {
        let mut buffers = Buffers::default();
        let mut expecting = Transport::awaiting_proxy_header(Vec::new());
        assert_eq!(expecting.strip_proxy_header(b"GET / HTTP/1.1\r\n", &mut buffers).unwrap_err().status, 400);

        let header = b"PROXY TCP4 192.0.2.1 192.0.2.2 1 443\r\n";
        let mut plain = Transport::plain(None);
        assert_eq!(plain.strip_proxy_header(header, &mut buffers), Ok(&header[..]));
        assert_eq!(plain.client, None);
    }
}

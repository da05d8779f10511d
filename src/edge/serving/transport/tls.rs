//! One connection's TLS session. It uses rustls's unbuffered API, so an idle session holds no buffer.

use std::mem::take;
use std::sync::Arc;

use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus};
use rustls::{HandshakeKind, ServerConfig};

use crate::edge::serving::buffers::Buffers;

/// The most bytes that may wait for the rest of a record or of a handshake message. A record has at most 18 KiB, and a
/// browser's hello about 2.
const UNREAD_BYTES_MAX: usize = 32 * 1024;
/// More than a record adds to its plaintext, under any of the cipher suites.
const RECORD_OVERHEAD_BYTES: usize = 32;
const RECORD_BYTES: usize = 16 * 1024;

/// Why a session cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsError {
    /// The client began with an HTTP request.
    PlainHttp,
    /// The session has queued an alert for the client, if one applies.
    Fatal,
}

#[derive(Default)]
pub struct Session {
    /// Made at the first step of the handshake.
    rustls: Option<Box<UnbufferedServerConnection>>,
    /// Ciphertext that rustls has not used yet.
    unread: Vec<u8>,
    /// Handshake messages and alerts that have not been sent yet.
    outgoing: Vec<u8>,
    /// Bytes have arrived since `read` was last called.
    has_new_bytes: bool,
    is_established: bool,
    /// The client has sent its `close_notify`.
    pub peer_has_closed: bool,
    /// Nothing more is encrypted, because the session has failed or has sent its own `close_notify`.
    is_finished: bool,
}

impl Session {
    #[inline]
    pub fn is_established(&self) -> bool {
        self.is_established
    }

    /// Whether the handshake has bytes to work on.
    pub fn can_continue_handshake(&self) -> bool {
        self.has_new_bytes && !self.is_established && !self.is_finished
    }

    /// Whether the client's hello has been read, and the handshake has not finished.
    pub fn is_mid_handshake(&self) -> bool {
        self.handshake_kind().is_some() && !self.is_established
    }

    pub fn is_resumed(&self) -> bool {
        self.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    fn handshake_kind(&self) -> Option<HandshakeKind> {
        self.rustls.as_ref()?.handshake_kind()
    }

    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.unread.len() + self.outgoing.len()
    }

    /// Whether so much is waiting for the next step of the handshake that the loop should stop reading.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.unread.len() > UNREAD_BYTES_MAX
    }

    /// Keeps bytes from the socket for `read`.
    #[inline]
    pub fn receive(&mut self, bytes: &[u8], buffers: &mut Buffers) {
        if bytes.is_empty() || self.is_finished || self.peer_has_closed {
            return;
        }
        // A handshake allocates anyway, and a queue of them must not take the pool's buffers from redirects.
        if self.is_established {
            buffers.ensure_allocated(&mut self.unread);
        }
        self.unread.extend_from_slice(bytes);
        self.has_new_bytes = true;
    }

    /// Takes the handshake as far as the received bytes allow, and appends what they decrypt to, to `plaintext`.
    #[inline]
    pub fn read(
        &mut self,
        config: &Arc<ServerConfig>,
        plaintext: &mut Vec<u8>,
        buffers: &mut Buffers,
    ) -> Result<(), TlsError> {
        self.has_new_bytes = false;
        // rustls may remember an offset into the bytes that were dropped when the session finished.
        if self.is_finished {
            return Ok(());
        }
        let mut result = self.read_records(config, plaintext, buffers);
        if self.is_backed_up() {
            result = Err(TlsError::Fatal);
        }

        self.is_finished |= result.is_err();
        if self.is_finished || self.unread.is_empty() {
            buffers.give_back(take(&mut self.unread));
        }
        result
    }

    fn read_records(
        &mut self,
        config: &Arc<ServerConfig>,
        plaintext: &mut Vec<u8>,
        buffers: &mut Buffers,
    ) -> Result<(), TlsError> {
        let rustls = match &mut self.rustls {
            Some(rustls) => rustls,
            // A method is in capitals, and no type of record is a letter.
            None if self.unread.first().is_some_and(u8::is_ascii_uppercase) => return Err(TlsError::PlainHttp),
            none => {
                none.insert(Box::new(UnbufferedServerConnection::new(config.clone()).map_err(|_| TlsError::Fatal)?))
            }
        };

        let (mut used, mut has_failed, mut is_blocked) = (0, false, false);
        // After a failure, rustls is asked only for the alert that it has queued.
        while !is_blocked && (!has_failed || rustls.wants_write()) {
            let UnbufferedStatus { discard, state } = rustls.process_tls_records(&mut self.unread[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(Ok(record)) = traffic.next_record() {
                        used += record.discard;
                        plaintext.extend_from_slice(record.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut message)) => {
                    append(buffers.ensure_allocated(&mut self.outgoing), 0, |out| match message.encode(out) {
                        Err(EncodeError::InsufficientSize(size)) => Err(Some(size)),
                        result => result.map_err(|_| None),
                    });
                }
                Ok(ConnectionState::TransmitTlsData(messages)) => messages.done(),
                Ok(ConnectionState::PeerClosed) => self.peer_has_closed = true,
                Ok(_) => is_blocked = true,
                Err(_) => (is_blocked, has_failed) = (has_failed, true),
            }
        }

        self.unread.drain(..used);
        self.is_established |= !has_failed && !rustls.is_handshaking();
        if has_failed { Err(TlsError::Fatal) } else { Ok(()) }
    }

    /// Returns the bytes to send: the session's own messages, then `plaintext` encrypted, and then a `close_notify` if
    /// this `is_last`.
    #[inline]
    pub fn write(&mut self, plaintext: &[u8], is_last: bool, buffers: &mut Buffers) -> Vec<u8> {
        let has_more = !plaintext.is_empty() || is_last;
        if let Some(rustls) = self.rustls.as_mut().filter(|_| has_more && self.is_established && !self.is_finished) {
            let out = buffers.ensure_allocated(&mut self.outgoing);
            // `read` has left nothing but an unfinished record, so rustls has nothing else to report.
            let is_written = match rustls.process_tls_records(&mut self.unread).state {
                Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                    let len = plaintext.len() + plaintext.len().div_ceil(RECORD_BYTES) * RECORD_OVERHEAD_BYTES;
                    (plaintext.is_empty()
                        || append(out, len, |out| traffic.encrypt(plaintext, out).map_err(size_needed)))
                        && (!is_last
                            || append(out, RECORD_OVERHEAD_BYTES, |out| {
                                traffic.queue_close_notify(out).map_err(size_needed)
                            }))
                }
                _ => false,
            };
            self.is_finished = is_last || !is_written;
        }
        take(&mut self.outgoing)
    }

    /// Whether nothing more can be sent.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn release(self, buffers: &mut Buffers) {
        buffers.give_back(self.unread);
        buffers.give_back(self.outgoing);
    }
}

fn size_needed(error: EncryptError) -> Option<InsufficientSizeError> {
    match error {
        EncryptError::InsufficientSize(size) => Some(size),
        EncryptError::EncryptExhausted => None,
    }
}

/// Lets `write` fill `len` more bytes of `out`, or as many as it says that it needs. Returns false if it fails for
/// another reason.
#[inline]
fn append(
    out: &mut Vec<u8>,
    mut len: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<InsufficientSizeError>>,
) -> bool {
    let start = out.len();
    loop {
        out.resize(start + len, 0);
        match write(&mut out[start..]) {
            Err(Some(size)) => len = size.required_size,
            result => {
                out.truncate(start + result.unwrap_or(0));
                return result.is_ok();
            }
        }
    }
}

//! The floor: the least that an io_uring server can do. It parses each request and sends one fixed 302. The TLS
//! floor adds rustls, configured as Carom configures it.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use carom::tls::{Certificate, LazyCertificate, ServerTls};
use carom::uring::{Event, Ring, defer_accept};
use rustls::ServerConfig;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use socket2::{Domain, Socket, Type};

use crate::servers::HOST;

/// Room for a record's header and tag, or for a `close_notify`.
const RECORD_OVERHEAD_BYTES: usize = 32;

#[derive(Default)]
struct Connection {
    input: Vec<u8>,
    output: Vec<u8>,
    is_sending: bool,
    closes: bool,
    session: Option<Box<Session>>,
}

struct Session {
    rustls: UnbufferedServerConnection,
    unread: Vec<u8>,
}

/// Buffers that all TLS connections use in turn.
#[derive(Default)]
struct Scratch {
    requests: Vec<u8>,
    responses: Vec<u8>,
}

/// As long as the links' destinations.
pub fn location() -> String {
    format!("{:x<100}", "https://shop.example/")
}

fn tls_config(pem: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let (tls, pem) = (ServerTls::default(), std::fs::read_to_string(pem)?);
    let expires_at = Certificate::from_pem(pem.as_bytes(), pem.as_bytes())?.expires_at;
    tls.certificates.update_managed([(HOST.into(), Some(LazyCertificate::new(pem.into(), expires_at)))]);
    Ok(tls.config())
}

/// `pem` has a certificate and its key. Without it, the floor serves plain HTTP.
pub fn serve(address: SocketAddr, pem: Option<&Path>) -> anyhow::Result<()> {
    let (config, mut scratch) = (pem.map(tls_config).transpose()?, Scratch::default());
    let fields = format!(
        "HTTP/1.1 302 Found\r\nLocation: {}\r\nCache-Control: private, no-store\r\nContent-Length: 0\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n",
        location()
    );
    let responses = [format!("{fields}\r\n"), format!("{fields}Connection: close\r\n\r\n")];
    let listener = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    listener.set_tcp_nodelay(true)?;
    defer_accept(&listener)?;
    listener.bind(&address.into())?;
    listener.listen(65535)?;
    let (mut ring, mut connections, mut spares) = (Ring::new(1024)?, Vec::<Connection>::new(), Vec::<Vec<u8>>::new());
    ring.add_listener(listener.into());
    ring.accept(|_| true);
    loop {
        ring.wait(Duration::from_secs(60))?;
        while let Some(event) = ring.next_event() {
            let id = match event {
                Event::Received(id, bytes) => {
                    match &config {
                        Some(config) => connections[id].respond_over_tls(config, bytes, &responses, &mut scratch)?,
                        None => connections[id].respond(bytes, &responses)?,
                    }
                    id
                }
                Event::Sent(id, mut buffer) => {
                    buffer.clear();
                    spares.push(buffer);
                    connections[id].is_sending = false;
                    id
                }
                Event::Accepted(_, socket) => {
                    let id = ring.attach(socket);
                    connections.resize_with(connections.len().max(id + 1), Connection::default);
                    connections[id] =
                        Connection { output: std::mem::take(&mut connections[id].output), ..Connection::default() };
                    connections[id].output.clear();
                    continue;
                }
                Event::Ended(id) | Event::Failed(id) | Event::Unsent(Some(id), _) => {
                    ring.close(id);
                    continue;
                }
                Event::Unsent(None, _) => continue,
                Event::AcceptFailed(error) => return Err(error.into()),
            };
            let connection = &mut connections[id];
            if !connection.is_sending && !connection.output.is_empty() {
                connection.is_sending = true;
                ring.send(
                    id,
                    std::mem::replace(&mut connection.output, spares.pop().unwrap_or_default()),
                    connection.closes,
                );
            } else if !connection.is_sending && connection.closes {
                ring.close(id);
            }
        }
    }
}

impl Connection {
    fn respond_over_tls(
        &mut self,
        config: &Arc<ServerConfig>,
        bytes: &[u8],
        responses: &[String; 2],
        scratch: &mut Scratch,
    ) -> anyhow::Result<()> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Box::new(Session { rustls: UnbufferedServerConnection::new(config.clone())?, unread: Vec::new() }),
        };
        session.unread.extend_from_slice(bytes);
        scratch.requests.clear();

        let mut used = 0;
        loop {
            let UnbufferedStatus { discard, state } = session.rustls.process_tls_records(&mut session.unread[used..]);
            used += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        used += record.discard;
                        scratch.requests.extend_from_slice(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(mut message) => {
                    if let Err(EncodeError::InsufficientSize(size)) = message.encode(&mut []) {
                        append(&mut self.output, size.required_size, |room| message.encode(room))?;
                    }
                }
                ConnectionState::TransmitTlsData(messages) => messages.done(),
                ConnectionState::WriteTraffic(mut traffic) if !scratch.requests.is_empty() => {
                    scratch.responses.clear();
                    std::mem::swap(&mut self.output, &mut scratch.responses);
                    self.respond(&scratch.requests, responses)?;
                    std::mem::swap(&mut self.output, &mut scratch.responses);

                    for record in scratch.responses.chunks(16 * 1024) {
                        let len = record.len() + RECORD_OVERHEAD_BYTES;
                        append(&mut self.output, len, |room| traffic.encrypt(record, room))?;
                    }
                    if self.closes {
                        append(&mut self.output, RECORD_OVERHEAD_BYTES, |room| traffic.queue_close_notify(room))?;
                    }
                    break;
                }
                _ => break,
            }
        }

        session.unread.drain(..used);
        self.session = Some(session);
        Ok(())
    }

    fn respond(&mut self, bytes: &[u8], responses: &[String; 2]) -> Result<(), httparse::Error> {
        let mut held = std::mem::take(&mut self.input);
        let mut rest = if held.is_empty() {
            bytes
        } else {
            held.extend_from_slice(bytes);
            &held
        };
        while !rest.is_empty() {
            let mut fields = [const { std::mem::MaybeUninit::uninit() }; 128];
            let mut request = httparse::Request::new(&mut []);
            let httparse::Status::Complete(len) = request.parse_with_uninit_headers(rest, &mut fields)? else { break };
            self.closes = request.headers.last().is_some_and(|field| field.value == b"close");
            self.output.extend_from_slice(responses[usize::from(self.closes)].as_bytes());
            rest = &rest[len..];
        }
        self.input.extend_from_slice(rest);
        Ok(())
    }
}

/// Lets `write` fill up to `len` more bytes of `out`.
fn append<E>(out: &mut Vec<u8>, len: usize, write: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<(), E> {
    let start = out.len();
    out.resize(start + len, 0);
    let written = write(&mut out[start..])?;
    out.truncate(start + written);
    Ok(())
}

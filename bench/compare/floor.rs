//! The floor: the least that an io_uring server can do. It parses each request and sends one fixed 302.

use std::net::SocketAddr;
use std::time::Duration;

use carom::uring::{Event, Ring, defer_accept};
use socket2::{Domain, Socket, Type};

#[derive(Default)]
struct Connection {
    input: Vec<u8>,
    output: Vec<u8>,
    is_sending: bool,
    closes: bool,
}

/// As long as the links' destinations.
pub fn location() -> String {
    format!("{:x<100}", "https://shop.example/")
}

pub fn serve(address: SocketAddr) -> anyhow::Result<()> {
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
                    connections[id].respond(bytes, &responses)?;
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

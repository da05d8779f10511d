//! Cutting a connection's bytes into requests. The result never depends on how the bytes were split in transit.

use serde::{Deserialize, Serialize};

use super::head::{Framing, RequestHead, parse_number};
use super::limits::{BODY_BYTES_MAX, HEAD_BYTES_MAX};
use super::rejection::Rejection;

const CHUNK_LINE_BYTES_MAX: usize = 4096;
const BAD_CHUNK: Rejection = Rejection::malformed("the chunked body is malformed");

#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Head(RequestHead<'a>),
    Body(&'a [u8]),
    /// The end of a body. A head that has none is a whole request.
    End,
    /// Framing was consumed; call again.
    Progress,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum State {
    /// The first `seen` bytes are known not to hold a whole head.
    Head {
        seen: usize,
    },
    Sized {
        left: usize,
    },
    ChunkSize {
        total: usize,
    },
    Chunk {
        left: usize,
        total: usize,
    },
    Trailers {
        total: usize,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Decoder(State);

impl Default for Decoder {
    fn default() -> Self {
        Self(State::Head { seen: 0 })
    }
}

type Step<'a> = Result<Option<(Event<'a>, usize)>, Rejection>;

impl Decoder {
    /// The next event and how many bytes it used, or `None` if more are needed. The caller keeps unused bytes and
    /// passes them again, followed by new ones.
    #[inline]
    pub fn decode<'a>(&mut self, input: &'a [u8]) -> Step<'a> {
        match self.0 {
            State::Head { seen } => self.head(input, seen),
            _ => self.body(input),
        }
    }

    #[inline]
    fn head<'a>(&mut self, input: &'a [u8], seen: usize) -> Step<'a> {
        match input {
            [] | [b'\r'] => return Ok(None),
            [b'\r', b'\n', ..] => return Ok(Some((Event::Progress, 2))),
            [b'\n', ..] => return Ok(Some((Event::Progress, 1))),
            [0x16, ..] => {
                return Err(Rejection::malformed(
                    "this port speaks plain HTTP, not TLS; use http://, or the port of --tls-listen",
                ));
            }
            _ => {}
        }
        let window = &input[..input.len().min(HEAD_BYTES_MAX)];
        // Parse only up to the last complete line, so that a head that trickles in is parsed once a line and not once a
        // byte.
        if let Some(last_newline) = memchr::memrchr(b'\n', &window[seen..])
            && let Some(head) = RequestHead::parse(&window[..=seen + last_newline])?
        {
            self.0 = match head.framing {
                Framing::Length(0) => State::Head { seen: 0 },
                Framing::Length(left) => State::Sized { left },
                Framing::Chunked => State::ChunkSize { total: 0 },
            };
            return Ok(Some((Event::Head(head), head.raw.len())));
        }
        if window.len() < HEAD_BYTES_MAX {
            self.0 = State::Head { seen: window.len() };
            Ok(None)
        } else if window.contains(&b'\n') {
            Err(Rejection { status: 431, detail: "the request head is larger than 64 KiB" })
        } else {
            Err(Rejection { status: 414, detail: "the request line is longer than 64 KiB" })
        }
    }

    fn body<'a>(&mut self, input: &'a [u8]) -> Step<'a> {
        let (state, event, used) = match self.0 {
            State::Sized { left: 0 } => (State::Head { seen: 0 }, Event::End, 0),
            _ if input.is_empty() => return Ok(None),
            State::Sized { left } => {
                let used = left.min(input.len());
                (State::Sized { left: left - used }, Event::Body(&input[..used]), used)
            }
            State::ChunkSize { total } => {
                let Some(line) = line(input)? else { return Ok(None) };
                let state = match chunk_size(line).ok_or(BAD_CHUNK)? {
                    0 => State::Trailers { total: 0 },
                    left if left > BODY_BYTES_MAX - total => return Err(Rejection::BODY_TOO_LARGE),
                    left => State::Chunk { left, total: total + left },
                };
                (state, Event::Progress, line.len() + 2)
            }
            State::Chunk { left: 0, total } => match input {
                [b'\r'] => return Ok(None),
                [b'\r', b'\n', ..] => (State::ChunkSize { total }, Event::Progress, 2),
                _ => return Err(BAD_CHUNK),
            },
            State::Chunk { left, total } => {
                let used = left.min(input.len());
                (State::Chunk { left: left - used, total }, Event::Body(&input[..used]), used)
            }
            State::Trailers { total } => match line(input)? {
                None => return Ok(None),
                Some([]) => (State::Head { seen: 0 }, Event::End, 2),
                Some(_) if total > HEAD_BYTES_MAX => {
                    return Err(Rejection { status: 431, detail: "the trailers are larger than 64 KiB" });
                }
                Some(line) if !is_header(line) => return Err(BAD_CHUNK),
                Some(line) => (State::Trailers { total: total + line.len() }, Event::Progress, line.len() + 2),
            },
            State::Head { .. } => unreachable!("heads are decoded elsewhere"),
        };
        self.0 = state;
        Ok(Some((event, used)))
    }
}

/// The first line of `input`, which must end in CRLF: proxies disagree about a bare LF inside a chunked body.
fn line(input: &[u8]) -> Result<Option<&[u8]>, Rejection> {
    let window = &input[..input.len().min(CHUNK_LINE_BYTES_MAX)];
    let Some(end) = memchr::memchr(b'\n', window) else {
        return if window.len() < CHUNK_LINE_BYTES_MAX { Ok(None) } else { Err(BAD_CHUNK) };
    };
    let line = window[..end].strip_suffix(b"\r").ok_or(BAD_CHUNK)?;
    if line.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') { Err(BAD_CHUNK) } else { Ok(Some(line)) }
}

fn is_header(line: &[u8]) -> bool {
    memchr::memchr(b':', line).is_some_and(|colon| colon > 0 && line[..colon].iter().all(u8::is_ascii_graphic))
}

fn chunk_size(line: &[u8]) -> Option<usize> {
    match memchr::memchr(b';', line) {
        Some(extensions) => parse_number(line[..extensions].trim_ascii_end(), 16),
        None => parse_number(line, 16),
    }
}

//! Parsing a request's head, which is its request line and headers, and rejecting one that is malformed or ambiguous.

use std::mem::MaybeUninit;

use super::limits::{BODY_BYTES_MAX, HEADERS_MAX};
use super::rejection::Rejection;
use super::response::Persistence;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(usize),
    Chunked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead<'a> {
    /// All of the head, as it arrived.
    pub raw: &'a [u8],
    pub method: Method,
    /// Still percent-encoded. It begins with a slash.
    pub path: &'a [u8],
    /// Without the `?`.
    pub query: &'a [u8],
    /// Empty if an HTTP/1.0 client named none.
    pub host: &'a [u8],
    pub persistence: Persistence,
    pub expects_continue: bool,
    pub visitor: VisitorHeaders<'a>,
    pub(super) framing: Framing,
}

/// The headers that analytics and rules read. An absent header is empty. If a header is repeated, the last value is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VisitorHeaders<'a> {
    pub agent: &'a [u8],
    pub referrer: &'a [u8],
    pub accept_language: &'a [u8],
    pub forwarded_for: &'a [u8],
    pub cloudflare_country: &'a [u8],
    pub cloudfront_country: &'a [u8],
    pub country: &'a [u8],
    /// The browser says that it is fetching ahead, or for a preview, and that nobody has clicked.
    pub is_prefetch: bool,
}

impl<'a> RequestHead<'a> {
    pub fn has_body(&self) -> bool {
        self.framing != Framing::Length(0)
    }

    /// The head at the start of `input`, or `None` if it has not ended yet.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<Self>, Rejection> {
        let mut headers = [const { MaybeUninit::uninit() }; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut []);
        let len = match request.parse_with_uninit_headers(input, &mut headers) {
            Ok(httparse::Status::Complete(len)) => len,
            Ok(httparse::Status::Partial) => return Ok(None),
            Err(error) => return Err(explain(error)),
        };
        let is_http_10 = request.version == Some(0);
        let headers = KnownHeaders::read(request.headers)?;
        let method = match request.method {
            Some("GET") => Method::Get,
            Some("HEAD") => Method::Head,
            _ => Method::Other,
        };
        let target = Target::split(request.path.unwrap_or_default().as_bytes(), request.method)?;
        if headers.host.is_none() && !is_http_10 {
            return Err(Rejection::malformed("an HTTP/1.1 request must have a Host header"));
        }
        if !(headers.host.is_none_or(is_host) && target.authority.is_none_or(is_host)) {
            return Err(Rejection::malformed("the host is not a valid name or address with an optional port"));
        }

        let persistence = if headers.asks_close {
            Persistence::Close
        } else if !is_http_10 {
            Persistence::Implied
        } else if headers.asks_keep_alive {
            Persistence::KeepAlive
        } else {
            Persistence::Close
        };
        Ok(Some(Self {
            raw: &input[..len],
            method,
            path: target.path,
            query: target.query,
            host: target.authority.or(headers.host).unwrap_or_default(),
            persistence,
            expects_continue: headers.expects_continue && !is_http_10,
            visitor: headers.visitor,
            framing: headers.framing(is_http_10)?,
        }))
    }
}

#[cold]
fn explain(error: httparse::Error) -> Rejection {
    match error {
        httparse::Error::TooManyHeaders => Rejection { status: 431, detail: "the request has more than 128 headers" },
        httparse::Error::Version => {
            Rejection::malformed("the request line must end in HTTP/1.1 or HTTP/1.0; this port does not speak HTTP/2")
        }
        httparse::Error::HeaderName | httparse::Error::HeaderValue => Rejection::malformed("a header is malformed"),
        _ => Rejection::malformed("the request line is malformed"),
    }
}

struct Target<'a> {
    authority: Option<&'a [u8]>,
    path: &'a [u8],
    query: &'a [u8],
}

impl<'a> Target<'a> {
    #[inline]
    fn split(mut target: &'a [u8], method: Option<&str>) -> Result<Self, Rejection> {
        let mut authority = None;
        if target == b"*" && method == Some("OPTIONS") {
            target = b"/";
        } else if !target.starts_with(b"/") {
            let rest = ["http://", "https://"]
                .into_iter()
                .find_map(|scheme| {
                    target
                        .split_at_checked(scheme.len())
                        .filter(|(start, _)| start.eq_ignore_ascii_case(scheme.as_bytes()))
                })
                .map_or(&[][..], |(_, rest)| rest);
            let (host, rest) = rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
            if host.is_empty() {
                return Err(Rejection::malformed("the request target must be a path or an http URL"));
            }
            (authority, target) = (Some(host), rest);
        }
        let (path, rest) = target.split_at(memchr::memchr2(b'?', b'#', target).unwrap_or(target.len()));
        let query = rest.strip_prefix(b"?").and_then(|query| query.split(|&byte| byte == b'#').next());
        Ok(Self { authority, path: if path.is_empty() { b"/" } else { path }, query: query.unwrap_or_default() })
    }
}

/// Whether each byte may be part of a host's name.
const IS_NAME_BYTE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b'~' | b'%');
        byte += 1;
    }
    table
};

#[inline]
fn is_host(host: &[u8]) -> bool {
    let port = match host {
        [b'[', rest @ ..] => match memchr::memchr(b']', rest) {
            Some(end) if rest[..end].iter().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)) => {
                &rest[end + 1..]
            }
            _ => return false,
        },
        _ => &host[host.iter().take_while(|&&byte| IS_NAME_BYTE[usize::from(byte)]).count()..],
    };
    port.split_first().is_none_or(|(colon, digits)| *colon == b':' && digits.iter().all(u8::is_ascii_digit))
}

/// Reads a header such as `Sec-Purpose: prefetch;prerender` or `X-Purpose: preview`.
#[cold]
fn names_prefetch(purposes: &[u8]) -> bool {
    let mut words = purposes.split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
    words.any(|word| word.eq_ignore_ascii_case(b"prefetch") || word.eq_ignore_ascii_case(b"preview"))
}

#[derive(Default)]
struct KnownHeaders<'a> {
    host: Option<&'a [u8]>,
    content_length: Option<&'a [u8]>,
    transfer_encoding: Option<&'a [u8]>,
    asks_close: bool,
    asks_keep_alive: bool,
    visitor: VisitorHeaders<'a>,
    expects_continue: bool,
}

impl<'a> KnownHeaders<'a> {
    #[inline]
    fn read(all: &[httparse::Header<'a>]) -> Result<Self, Rejection> {
        let mut headers = Self::default();
        for &httparse::Header { name, value } in all {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
            let once = |slot: &mut Option<&'a [u8]>, detail| {
                slot.replace(value).map_or(Ok(()), |_| Err(Rejection::malformed(detail)))
            };
            match name.len() {
                4 if is("host") => once(&mut headers.host, "the request has more than one Host header")?,
                14 if is("content-length") => {
                    once(&mut headers.content_length, "the request has more than one Content-Length")?
                }
                17 if is("transfer-encoding") => {
                    once(&mut headers.transfer_encoding, "the request has more than one Transfer-Encoding")?
                }
                10 if is("connection") => {
                    for option in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                        headers.asks_close |= option.eq_ignore_ascii_case(b"close");
                        headers.asks_keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                    }
                }
                10 if is("user-agent") => headers.visitor.agent = value,
                7 if is("referer") => headers.visitor.referrer = value,
                15 if is("x-forwarded-for") => headers.visitor.forwarded_for = value,
                15 if is("accept-language") => headers.visitor.accept_language = value,
                12 if is("cf-ipcountry") => headers.visitor.cloudflare_country = value,
                25 if is("cloudfront-viewer-country") => headers.visitor.cloudfront_country = value,
                14 if is("x-country-code") => headers.visitor.country = value,
                11 if is("sec-purpose") => headers.visitor.is_prefetch |= names_prefetch(value),
                7 if is("purpose") => headers.visitor.is_prefetch |= names_prefetch(value),
                9 if is("x-purpose") => headers.visitor.is_prefetch |= names_prefetch(value),
                5 if is("x-moz") => headers.visitor.is_prefetch |= names_prefetch(value),
                6 if is("expect") => {
                    if !value.eq_ignore_ascii_case(b"100-continue") {
                        return Err(Rejection {
                            status: 417,
                            detail: "the only expectation that is supported is 100-continue",
                        });
                    }
                    headers.expects_continue = true;
                }
                _ => {}
            }
        }
        Ok(headers)
    }

    /// Refuses whatever a proxy in front of us could frame differently (RFC 9112, section 6.3).
    #[inline]
    fn framing(&self, is_http_10: bool) -> Result<Framing, Rejection> {
        match (self.content_length, self.transfer_encoding) {
            (None, None) => Ok(Framing::Length(0)),
            (Some(_), Some(_)) => {
                Err(Rejection::malformed("the request has both Content-Length and Transfer-Encoding"))
            }
            (Some(digits), None) => match parse_number(digits, 10) {
                None => Err(Rejection::malformed("Content-Length is not a number")),
                Some(len) if len > BODY_BYTES_MAX => Err(Rejection::BODY_TOO_LARGE),
                Some(len) => Ok(Framing::Length(len)),
            },
            (None, Some(_)) if is_http_10 => Err(Rejection::malformed("HTTP/1.0 has no Transfer-Encoding")),
            (None, Some(codings)) => {
                let mut is_chunked = codings
                    .rsplit(|&byte| byte == b',')
                    .map(|coding| coding.trim_ascii().eq_ignore_ascii_case(b"chunked"));
                match (is_chunked.next(), is_chunked.next()) {
                    (Some(true), None) => Ok(Framing::Chunked),
                    (Some(true), Some(false)) => {
                        Err(Rejection { status: 501, detail: "the only transfer coding that is supported is chunked" })
                    }
                    _ => Err(Rejection::malformed("Transfer-Encoding must end in chunked, once")),
                }
            }
        }
    }
}

/// Digits alone, with no sign or space. A number too large to hold saturates.
pub(super) fn parse_number(digits: &[u8], radix: u32) -> Option<usize> {
    digits.first()?;
    digits.iter().try_fold(0usize, |number, &digit| {
        Some(number.saturating_mul(radix as usize).saturating_add(char::from(digit).to_digit(radix)? as usize))
    })
}

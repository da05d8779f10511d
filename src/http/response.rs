//! Writing responses. Nothing here allocates, given room in the output.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use super::rejection::Rejection;

pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// The `Cache-Control` of a response that no cache may keep. `private` is there for Fastly, whose older default VCL
/// ignores `no-store`.
pub const NEVER_CACHE: &str = "private, no-store";

/// The CSS of the pages that visitors see.
pub const PAGE_STYLE: &str = "html{color-scheme:light dark;font:15px/1.5 system-ui,sans-serif;padding:1em;\
    background:light-dark(#f4f6f5,#0f1413);color:light-dark(#15201d,#e8eeec)}\
    body{max-width:22rem;margin:18vh auto;padding:2rem;border-radius:.85rem;\
    border:1px solid light-dark(#dde3e1,#2c3634);background:light-dark(#fff,#181f1e)}\
    h1{margin:0;font-size:1.45rem;letter-spacing:-.02em}p{margin-bottom:0;color:light-dark(#5b6965,#97a5a1)}";

/// What becomes of the connection after a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Persistence {
    /// It stays open, as is the default in HTTP/1.1.
    Implied,
    /// It stays open, and an HTTP/1.0 client must be told so.
    KeepAlive,
    Close,
}

/// The `Date` header, formatted once a second.
pub struct DateHeader {
    unix_seconds: u64,
    line: [u8; 37],
}

impl DateHeader {
    pub fn new(unix_seconds: u64) -> Self {
        let mut line = [0; 37];
        let date = httpdate::HttpDate::from(UNIX_EPOCH + Duration::from_secs(unix_seconds));
        write!(&mut line[..], "Date: {date}\r\n").expect("an HTTP date has a fixed length");
        Self { unix_seconds, line }
    }

    #[inline]
    pub fn set(&mut self, unix_seconds: u64) {
        if unix_seconds != self.unix_seconds {
            *self = Self::new(unix_seconds);
        }
    }
}

pub fn status_line(out: &mut Vec<u8>, status: u16) {
    let status = ::http::StatusCode::from_u16(status).expect("a status has three digits");
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

pub fn header(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

pub fn content_length(out: &mut Vec<u8>, len: usize) {
    header(out, "Content-Length", itoa::Buffer::new().format(len).as_bytes());
}

/// Adds the headers that vary from one request to the next, and ends the head.
#[inline]
pub fn end_head(out: &mut Vec<u8>, date: &DateHeader, persistence: Persistence) {
    out.extend_from_slice(&date.line);
    match persistence {
        Persistence::Implied => out.extend_from_slice(b"\r\n"),
        Persistence::KeepAlive => out.extend_from_slice(b"Connection: keep-alive\r\n\r\n"),
        Persistence::Close => out.extend_from_slice(b"Connection: close\r\n\r\n"),
    }
}

/// A response that is complete except for the `Date` and `Connection` headers, which `write` adds.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// The status line and the headers.
    pub head: Vec<u8>,
    pub body: Vec<u8>,
}

impl Prepared {
    pub fn new(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Self {
        let mut prepared = Self { head: Vec::new(), body: body.into() };
        status_line(&mut prepared.head, status);
        for (name, value) in headers {
            header(&mut prepared.head, name, value.as_bytes());
        }
        if status != 204 {
            content_length(&mut prepared.head, prepared.body.len());
        }
        prepared
    }

    /// A page for people, which is never cached. `title` and `text` are HTML.
    pub fn page(status: u16, extra: Option<(&str, &str)>, title: &str, text: &str) -> Self {
        let headers = [("Content-Type", "text/html; charset=utf-8"), ("Cache-Control", NEVER_CACHE)];
        let html = format!(
            "<!doctype html><html lang=en><meta name=viewport content=\"width=device-width\"><title>{title}</title>\
             <style>{PAGE_STYLE}</style><h1>{title}</h1><p>{text}</p></html>\n"
        );
        Self::new(status, &Vec::from_iter(headers.into_iter().chain(extra)), html)
    }

    /// An RFC 9457 problem.
    pub fn problem(Rejection { status, detail }: Rejection) -> Self {
        let title =
            ::http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default();
        let headers =
            [("Content-Type", "application/problem+json"), ("Cache-Control", NEVER_CACHE), ("Retry-After", "1")];
        let body =
            format!("{{\"type\":\"about:blank\",\"title\":\"{title}\",\"status\":{status},\"detail\":\"{detail}\"}}");
        Self::new(status, &headers[..if matches!(status, 429 | 503) { 3 } else { 2 }], body)
    }

    pub fn write(&self, out: &mut Vec<u8>, date: &DateHeader, persistence: Persistence, with_body: bool) {
        out.extend_from_slice(&self.head);
        end_head(out, date, persistence);
        if with_body {
            out.extend_from_slice(&self.body);
        }
    }
}

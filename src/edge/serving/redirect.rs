//! The bytes of a redirect, up to its `Date`.

use std::ops::Range;

use crate::link::RedirectStatus;
use crate::table::Record;

/// How long a browser may remember a 301 or 308, and so how long an edit can take to reach someone who has
/// followed the link before.
const PERMANENT_MAX_AGE_SECONDS: i64 = 300;

const NEVER_CACHED: &[u8] = b"\r\nCache-Control: no-store\r\nContent-Length: 0\r\n";

/// Writes the redirect for `record`, which is valid at `now_ms`. `may_cache` is false for a fallback, which a new
/// link could make wrong at any moment.
#[inline]
pub fn write(out: &mut Vec<u8>, record: &Record, destination: &[u8], query: &[u8], now_ms: i64, may_cache: bool) {
    out.extend_from_slice(match record.status {
        RedirectStatus::Moved => b"HTTP/1.1 301 Moved Permanently\r\nLocation: ".as_slice(),
        RedirectStatus::Found => b"HTTP/1.1 302 Found\r\nLocation: ",
        RedirectStatus::Temporary => b"HTTP/1.1 307 Temporary Redirect\r\nLocation: ",
        RedirectStatus::Permanent => b"HTTP/1.1 308 Permanent Redirect\r\nLocation: ",
    });
    if record.forward_query && !query.is_empty() {
        write_with_query(out, destination, query);
    } else {
        out.extend_from_slice(destination);
    }
    let seconds_left = record.expires_at_ms.map_or(i64::MAX, |expiry| (expiry - now_ms) / 1000);
    if may_cache && record.status.is_permanent() && seconds_left > 0 {
        out.extend_from_slice(b"\r\nCache-Control: private, max-age=");
        out.extend_from_slice(itoa::Buffer::new().format(seconds_left.min(PERMANENT_MAX_AGE_SECONDS)).as_bytes());
        out.extend_from_slice(b"\r\nContent-Length: 0\r\n");
    } else {
        out.extend_from_slice(NEVER_CACHED);
    }
}

/// Writes the redirect for a code that is not ours, with the path and query that were asked for if they are kept.
pub fn write_elsewhere(out: &mut Vec<u8>, target: &str, kept: Option<(&[u8], &[u8])>) {
    // The path begins with a slash, so nothing in it can reach into the target's host.
    let (target, (path, query)) =
        kept.map_or((target, Default::default()), |kept| (target.trim_end_matches('/'), kept));
    let joint: &[u8] = if query.is_empty() { b"" } else { b"?" };
    for part in [b"HTTP/1.1 302 Found\r\nLocation: ", target.as_bytes(), path, joint, query, NEVER_CACHED] {
        out.extend_from_slice(part);
    }
}

/// The times at which `write` gives the same bytes, but for the query.
#[inline]
pub fn unchanging_ms(record: &Record) -> Range<i64> {
    let countdown_ms = if record.status.is_permanent() { PERMANENT_MAX_AGE_SECONDS * 1000 } else { 0 };
    record.starts_at_ms.unwrap_or(i64::MIN)..record.expires_at_ms.map_or(i64::MAX, |expiry| expiry - countdown_ms)
}

fn write_with_query(out: &mut Vec<u8>, destination: &[u8], query: &[u8]) {
    let (before, fragment) = destination.split_at(memchr::memchr(b'#', destination).unwrap_or(destination.len()));
    let joint: &[u8] = match memchr::memchr(b'?', before).map(|start| &before[start + 1..]) {
        None => b"?",
        Some([] | [.., b'&']) => b"",
        Some(_) => b"&",
    };
    for part in [before, joint, query, fragment] {
        out.extend_from_slice(part);
    }
}

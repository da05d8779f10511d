//! Writing a redirect, up to its `Date` header.

use std::io::Write;
use std::ops::Range;

use crate::config::CommonSettings;
use crate::http::RequestHead;
use crate::http::response::status_line;
use crate::link::{CacheTag, Cdn, LinkKey, RedirectStatus};
use crate::routing::write_location;
use crate::wire::Record;

/// How long a browser may remember a 301 or 308, and so how long an edit can take to reach someone who has
/// followed the link before.
const PERMANENT_MAX_AGE_SECONDS: i64 = 300;
const NEVER_CACHED: &[u8] = b"\r\nCache-Control: private, no-store\r\nContent-Length: 0\r\n";

/// Who may keep a redirect, and for how long.
#[derive(Clone, Copy, Debug)]
pub enum Caching {
    /// For a fallback or a path below a prefix, which a new link could make wrong at any moment, and for rules and
    /// splits.
    Nobody,
    /// Browsers, if the redirect is permanent.
    Browsers,
    /// The CDN, for this many seconds. Browsers may not, because only the CDN can be purged.
    Cdn(Cdn, i64),
}

impl Caching {
    pub fn new(settings: &CommonSettings) -> Self {
        settings
            .cdn
            .filter(|_| settings.cdn_ttl > 0)
            .map_or(Self::Browsers, |cdn| Self::Cdn(cdn, settings.cdn_ttl.into()))
    }

    #[inline]
    fn seconds(self, record: &Record) -> i64 {
        match self {
            Self::Browsers if record.status.is_permanent() => PERMANENT_MAX_AGE_SECONDS,
            Self::Cdn(_, seconds) => seconds,
            _ => 0,
        }
    }

    /// The period in which `write` gives the same bytes for `record`, apart from a forwarded query.
    #[inline]
    pub fn unchanging_ms(self, record: &Record) -> Range<i64> {
        record.starts_at_ms.unwrap_or(i64::MIN)
            ..record.expires_at_ms.map_or(i64::MAX, |expiry| expiry - self.seconds(record) * 1000)
    }
}

/// Where a redirect leads, apart from a forwarded query.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub destination: &'a [u8],
    /// The path below a prefix.
    pub added: Option<&'a [u8]>,
}

/// Writes the redirect for `record`, which is valid at `now_ms`.
#[inline]
pub fn write(out: &mut Vec<u8>, record: &Record, target: Target, query: &[u8], now_ms: i64, caching: Caching) {
    out.extend_from_slice(match record.status {
        RedirectStatus::Moved => b"HTTP/1.1 301 Moved Permanently\r\nLocation: ".as_slice(),
        RedirectStatus::Found => b"HTTP/1.1 302 Found\r\nLocation: ",
        RedirectStatus::Temporary => b"HTTP/1.1 307 Temporary Redirect\r\nLocation: ",
        RedirectStatus::Permanent => b"HTTP/1.1 308 Permanent Redirect\r\nLocation: ",
    });
    write_location(out, target.destination, target.added, if record.forward_query { query } else { b"" });
    let seconds = record.expires_at_ms.map_or(i64::MAX, |expiry| (expiry - now_ms) / 1000).min(caching.seconds(record));
    match caching {
        _ if seconds == 0 => return out.extend_from_slice(NEVER_CACHED),
        Caching::Cdn(cdn, _) => write_for_cdn(out, cdn, seconds, record.key),
        _ => write!(out, "\r\nCache-Control: private, max-age={seconds}"),
    }
    .expect("a Vec takes any write");
    out.extend_from_slice(b"\r\nContent-Length: 0\r\n");
}

/// The location in what `write` has written, where it is the first header.
#[inline(never)]
pub fn location_of(redirect: &[u8]) -> &[u8] {
    let value = memchr::memchr(b':', redirect).map_or(&[][..], |colon| &redirect[colon + 2..]);
    &value[..memchr::memchr(b'\r', value).unwrap_or(0)]
}

/// Writes only this CDN's headers, because another's can do harm: `Surrogate-Control` makes Cloudflare ignore
/// `Cache-Control`, and makes Varnish ignore `no-store`.
fn write_for_cdn(out: &mut Vec<u8>, cdn: Cdn, seconds: i64, key: LinkKey) -> std::io::Result<()> {
    let (link, domain) = (CacheTag::Link(key), CacheTag::Domain(key.domain));
    match cdn {
        Cdn::Generic => {
            write!(out, "\r\nCache-Control: public, max-age=0, s-maxage={seconds}\r\nSurrogate-Key: {link} {domain}")
        }
        Cdn::Cloudfront => write!(out, "\r\nCache-Control: public, max-age=0, s-maxage={seconds}"),
        Cdn::Cloudflare => write!(
            out,
            "\r\nCache-Control: no-store\r\nCloudflare-CDN-Cache-Control: max-age={seconds}\r\nCache-Tag: {link},{domain}"
        ),
        // Not `no-store`, which Fastly's newer default VCL obeys even beside `Surrogate-Control`.
        Cdn::Fastly => write!(
            out,
            "\r\nCache-Control: max-age=0\r\nSurrogate-Control: max-age={seconds}\r\nSurrogate-Key: {link} {domain}"
        ),
    }
}

/// Writes a redirect to a domain's root URL or "not found" URL, followed by the path and query of `keep`, if given.
pub fn write_for_domain(out: &mut Vec<u8>, status: RedirectStatus, target: &str, keep: Option<&RequestHead>) {
    status_line(out, status.number());
    out.extend_from_slice(b"Location: ");
    write_domain_location(out, target, keep);
    out.extend_from_slice(NEVER_CACHED);
}

pub fn write_domain_location(out: &mut Vec<u8>, target: &str, keep: Option<&RequestHead>) {
    if let Some(head) = keep {
        // The path begins with a slash, so nothing in it can change the target's host.
        out.extend_from_slice(target.trim_end_matches('/').as_bytes());
        out.extend_from_slice(head.path);
        if !head.query.is_empty() {
            out.push(b'?');
            out.extend_from_slice(head.query);
        }
    } else {
        out.extend_from_slice(target.as_bytes());
    }
}

/// Writes the redirect of a link that has expired. It is temporary, because an edit can give the link more time.
pub fn write_for_expired(out: &mut Vec<u8>, expired_url: &[u8]) {
    out.extend_from_slice(b"HTTP/1.1 302 Found\r\nLocation: ");
    out.extend_from_slice(expired_url);
    out.extend_from_slice(NEVER_CACHED);
}

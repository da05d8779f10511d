//! A click as a core saw it. It is copied to another thread to be classified, and never leaves memory.
//!
//! Most clicks have the same user agent and referrer as some recent one. So a buffer holds each such pair once, and an
//! event points to it.

use std::hash::BuildHasher;
use std::net::IpAddr;

use hashbrown::DefaultHashBuilder;

use crate::link::{DESTINATION_BYTES_MAX, DomainId, LinkKey};

/// The capacity of a buffer of events. It holds about 600 clicks that all differ, or 2,500 from a few kinds of visitor.
pub const EVENT_BUFFER_BYTES: usize = 128 * 1024;
/// In-app browsers have user agents of 300 bytes and more, and the part that identifies them comes last.
const FIELD_BYTES_MAX: usize = 512;
/// The user agent and the referrer, unless they are in the buffer already; then the code, the country, the forwarding
/// hops, the peer and the destination.
const FIELDS: usize = 7;
/// The time, the hash and the offset of the user agent and the referrer, the domain, the length of each field, and
/// the length of the location, which follows the fields.
const PREFIX_BYTES: usize = 24 + 2 * FIELDS + 2;
/// In place of the location's length.
const NO_LOCATION: u16 = u16::MAX;
const EVENT_BYTES_MAX: usize = PREFIX_BYTES + FIELDS * FIELD_BYTES_MAX;
const RECENT_PAIRS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClickEvent<'a> {
    pub link: LinkKey<'a>,
    pub at_ms: i64,
    pub agent: &'a [u8],
    pub referrer: &'a [u8],
    pub country: &'a [u8],
    pub forwarded_for: &'a [u8],
    pub peer: Option<IpAddr>,
    /// Empty unless the link has rules or a split.
    pub destination: &'a [u8],
    /// Where the visitor was sent. `None` unless some sink takes clicks.
    pub location: Option<&'a [u8]>,
}

/// Where a buffer has a user agent and a referrer.
#[derive(Clone, Copy)]
struct Pair {
    hash: u64,
    offset: u32,
}

pub struct EventEncoder {
    buffer: Vec<u8>,
    /// Direct-mapped by the hash.
    recent: Box<[Option<Pair>; RECENT_PAIRS]>,
    hasher: DefaultHashBuilder,
}

impl Default for EventEncoder {
    fn default() -> Self {
        let buffer = Vec::with_capacity(EVENT_BUFFER_BYTES);
        Self { buffer, recent: Box::new([None; RECENT_PAIRS]), hasher: DefaultHashBuilder::default() }
    }
}

impl EventEncoder {
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Whether an event with this location might not fit without allocating.
    #[inline]
    pub fn is_full(&self, location: Option<&[u8]>) -> bool {
        self.buffer.len() + EVENT_BYTES_MAX + location.map_or(0, <[u8]>::len) > EVENT_BUFFER_BYTES
    }

    /// Returns the events, and continues in the buffer `empty`.
    pub fn swap(&mut self, empty: Vec<u8>) -> Vec<u8> {
        self.recent.fill(None);
        std::mem::replace(&mut self.buffer, empty)
    }

    #[inline]
    pub fn push(&mut self, event: &ClickEvent) {
        let (mut agent, mut referrer) = (shortened(event.agent), shortened(event.referrer));
        let (hash, start) = (self.hasher.hash_one((agent, referrer)), self.buffer.len());
        let offset = match &mut self.recent[hash as usize % RECENT_PAIRS] {
            Some(pair) if pair.hash == hash => {
                (agent, referrer) = (&[], &[]);
                pair.offset
            }
            other => other.insert(Pair { hash, offset: start as u32 }).offset,
        };

        let peer = event.peer.map(|peer| match peer {
            IpAddr::V4(peer) => peer.to_ipv6_mapped().octets(),
            IpAddr::V6(peer) => peer.octets(),
        });
        // Proxies append to `X-Forwarded-For`, so a long value is cut from the left.
        let hops = &event.forwarded_for[event.forwarded_for.len().saturating_sub(FIELD_BYTES_MAX)..];
        let peer = peer.as_ref().map_or(&[][..], |peer| peer);
        let fields =
            [agent, referrer, event.link.code, shortened(event.country), hops, peer, shortened(event.destination)];

        let mut prefix = [0; PREFIX_BYTES];
        prefix[..8].copy_from_slice(&event.at_ms.to_le_bytes());
        prefix[8..16].copy_from_slice(&hash.to_le_bytes());
        prefix[16..20].copy_from_slice(&offset.to_le_bytes());
        prefix[20..24].copy_from_slice(&event.link.domain.0.to_le_bytes());
        for (length, field) in prefix[24..].chunks_exact_mut(2).zip(fields) {
            length.copy_from_slice(&(field.len() as u16).to_le_bytes());
        }
        // Only a visitor's own path or query can make a location longer than a destination.
        let location = event.location.map(|location| &location[..location.len().min(DESTINATION_BYTES_MAX)]);
        let location_len = location.map_or(NO_LOCATION, |location| location.len() as u16);
        prefix[PREFIX_BYTES - 2..].copy_from_slice(&location_len.to_le_bytes());

        self.buffer.extend_from_slice(&prefix);
        for field in fields {
            if !field.is_empty() {
                self.buffer.extend_from_slice(field);
            }
        }
        if let Some(location) = location {
            self.buffer.extend_from_slice(location);
        }
    }
}

#[inline]
fn shortened(field: &[u8]) -> &[u8] {
    &field[..field.len().min(FIELD_BYTES_MAX)]
}

/// The events in a buffer, each with a hash of its user agent and referrer.
#[inline]
pub fn decode_events(buffer: &[u8]) -> impl Iterator<Item = (ClickEvent<'_>, u64)> {
    let mut rest = buffer;
    std::iter::from_fn(move || {
        let (prefix, [_, _, code, country, forwarded_for, peer, destination]) = take_event(&mut rest)?;
        let location = match u16::from_le_bytes(*prefix.last_chunk()?) {
            NO_LOCATION => None,
            len => Some(rest.split_off(..usize::from(len))?),
        };
        let number = |start: usize| u32::from_le_bytes(*prefix[start..].first_chunk().expect("it is in the prefix"));
        let (_, [agent, referrer, ..]) = take_event(&mut &buffer[number(16) as usize..])?;

        let event = ClickEvent {
            link: LinkKey { domain: DomainId(number(20)), code },
            at_ms: i64::from_le_bytes(*prefix.first_chunk()?),
            agent,
            referrer,
            country,
            forwarded_for,
            peer: <[u8; 16]>::try_from(peer).ok().map(|peer| IpAddr::from(peer).to_canonical()),
            destination,
            location,
        };
        Some((event, u64::from_le_bytes(*prefix[8..].first_chunk()?)))
    })
}

/// Returns the prefix and the fields of the first event in `bytes`, and advances `bytes` past those.
#[inline]
fn take_event<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8; PREFIX_BYTES], [&'a [u8]; FIELDS])> {
    let (prefix, mut rest) = bytes.split_first_chunk::<PREFIX_BYTES>()?;
    let mut fields = [&[][..]; FIELDS];
    for (field, length) in fields.iter_mut().zip(prefix[24..].chunks_exact(2)) {
        (*field, rest) = rest.split_at(u16::from_le_bytes([length[0], length[1]]).into());
    }
    *bytes = rest;
    Some((prefix, fields))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_read_back_whether_or_not_they_repeat_a_visitor() {
        let agents = Vec::from_iter((0..700).map(|number| format!("agent {number}")));
        let events = Vec::from_iter((0..6000).map(|number: usize| ClickEvent {
            link: LinkKey { domain: DomainId(number as u32), code: b"sale" },
            at_ms: number as i64,
            agent: agents[number * number % agents.len()].as_bytes(),
            referrer: [&b""[..], b"https://news.example/"][number % 2],
            country: [&b""[..], b"DE", b"AT"][number % 3],
            forwarded_for: [&b""[..], b"192.0.2.1"][number / 7 % 2],
            peer: number.is_multiple_of(5).then_some([192, 0, 2, number as u8].into()),
            destination: [&b""[..], b"https://shop.example/a"][number / 11 % 2],
            location: [None, Some(&b""[..]), Some(b"https://shop.example/a?b")][number / 13 % 3],
        }));

        let (mut encoder, mut buffers) = (EventEncoder::default(), Vec::new());
        for event in &events {
            if encoder.is_full(event.location) {
                buffers.push(encoder.swap(Vec::new()));
            }
            encoder.push(event);
        }
        buffers.push(encoder.swap(Vec::new()));

        assert!(buffers.len() > 1);
        assert_eq!(
            Vec::from_iter(buffers.iter().flat_map(|buffer| decode_events(buffer)).map(|(event, _)| event)),
            events
        );
    }
}

//! One version of one link, as the table stores it and the feed carries it.

use crate::link::time::Time;
use crate::link::{DESTINATION_BYTES_MAX, DomainId, LinkKey, LinkOptions, RedirectStatus};

/// Records start at multiples of this, which lets a slot address more bytes.
pub const ALIGNMENT: usize = 4;
const FIXED_BYTES: usize = 20;

const STATUS_MASK: u8 = 0b11;
const FORWARD_QUERY: u8 = 1 << 2;
const GONE: u8 = 1 << 3;
const HAS_START: u8 = 1 << 4;
const HAS_EXPIRY: u8 = 1 << 5;
/// A 16-bit length and that many bytes of optional fields.
const HAS_OPTIONAL: u8 = 1 << 6;
const MUST_UNDERSTAND: u8 = 1 << 7;

/// A domain id with this bit marks a record that is not a link. Postgres never issues such an id.
pub const AUXILIARY_DOMAINS: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: LinkKey<'a>,
    /// Of two records with one key, the one with the higher revision wins.
    pub rev: u64,
    /// `None` if the link is disabled, deleted or blocked, or if it has `must_understand`.
    pub destination: Option<&'a [u8]>,
    pub status: RedirectStatus,
    pub forward_query: bool,
    pub starts_at_ms: Option<i64>,
    pub expires_at_ms: Option<i64>,
    /// Tagged fields, of which a reader skips those that it does not know.
    pub optional: &'a [u8],
    /// Only the optional fields say how the link is served, so a reader that does not know them treats it as gone.
    pub must_understand: bool,
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxhash_rust::xxh3::xxh3_64(bytes) as u32).to_le_bytes()
}

impl<'a> Record<'a> {
    /// A link on the default domain at revision 1, with no options. Tests and benchmarks start from it.
    pub fn example(code: &'a str, destination: &'a str) -> Self {
        Self {
            key: LinkKey { domain: DomainId::DEFAULT, code: code.as_bytes() },
            rev: 1,
            destination: Some(destination.as_bytes()),
            status: RedirectStatus::Found,
            forward_query: false,
            starts_at_ms: None,
            expires_at_ms: None,
            optional: &[],
            must_understand: false,
        }
    }

    /// A link's record, with no optional fields.
    pub fn new(key: LinkKey<'a>, rev: u64, destination: Option<&'a [u8]>, options: &LinkOptions) -> Self {
        Self {
            key,
            rev,
            destination,
            status: options.redirect_status,
            forward_query: options.forward_query,
            starts_at_ms: options.starts_at.map(Time::unix_ms),
            expires_at_ms: options.expires_at.map(Time::unix_ms),
            optional: &[],
            must_understand: !options.is_plain(),
        }
    }

    pub fn options(&self) -> LinkOptions {
        let time = |unix_ms: Option<i64>| Time::from_unix_ms(unix_ms?).ok();
        LinkOptions {
            redirect_status: self.status,
            forward_query: self.forward_query,
            starts_at: time(self.starts_at_ms),
            expires_at: time(self.expires_at_ms),
            ..LinkOptions::default()
        }
    }

    /// A record that holds `value` in place of a link.
    pub fn auxiliary(key: LinkKey<'a>, rev: u64, value: &'a [u8]) -> Self {
        Self::new(key, rev, Some(value), &LinkOptions::default())
    }

    /// Whether it belongs to the case index or to an entry, and is not a link.
    pub fn is_auxiliary(&self) -> bool {
        self.key.domain.0 & AUXILIARY_DOMAINS != 0
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let destination = self.destination.unwrap_or_default();
        assert!(destination.len() <= DESTINATION_BYTES_MAX);
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let flags = self.status as u8
            | flag(self.forward_query, FORWARD_QUERY)
            // 0.1.0 does not know MUST_UNDERSTAND, so such a record must also be marked GONE.
            | flag(self.destination.is_none() || self.must_understand, GONE)
            | flag(self.must_understand, MUST_UNDERSTAND)
            | flag(!self.optional.is_empty(), HAS_OPTIONAL)
            | flag(self.starts_at_ms.is_some(), HAS_START)
            | flag(self.expires_at_ms.is_some(), HAS_EXPIRY);

        let start = out.len();
        out.extend_from_slice(&[0, 0, 0, 0, flags, u8::try_from(self.key.code.len()).expect("a code fits 255 bytes")]);
        out.extend_from_slice(&(destination.len() as u16).to_le_bytes());
        out.extend_from_slice(&self.rev.to_le_bytes());
        out.extend_from_slice(&self.key.domain.0.to_le_bytes());
        for time in [self.starts_at_ms, self.expires_at_ms].into_iter().flatten() {
            out.extend_from_slice(&time.to_le_bytes());
        }
        if !self.optional.is_empty() {
            out.extend_from_slice(&u16::try_from(self.optional.len()).expect("they fit 64 KiB").to_le_bytes());
            out.extend_from_slice(self.optional);
        }
        out.extend_from_slice(self.key.code);
        out.extend_from_slice(destination);

        out.resize(start + (out.len() - start).next_multiple_of(ALIGNMENT), 0);
        let sum = checksum(&out[start + 4..]);
        out[start..start + 4].copy_from_slice(&sum);
    }

    /// The record at the start of `bytes` and its length, unless it is cut short or fails its checksum.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let (fixed, mut rest) = bytes.split_first_chunk::<FIXED_BYTES>()?;
        let flags = fixed[4];
        let mut time = |bit: u8| match flags & bit {
            0 => Some(None),
            _ => Some(Some(i64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?))),
        };
        let (starts_at_ms, expires_at_ms) = (time(HAS_START)?, time(HAS_EXPIRY)?);
        let mut optional = &[][..];
        if flags & HAS_OPTIONAL != 0 {
            let len = u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?);
            optional = rest.split_off(..usize::from(len))?;
        }
        let code = rest.split_off(..usize::from(fixed[5]))?;
        let destination = rest.split_off(..usize::from(u16::from_le_bytes([fixed[6], fixed[7]])))?;

        let len = (bytes.len() - rest.len()).next_multiple_of(ALIGNMENT);
        if checksum(bytes.get(4..len)?) != fixed[..4] {
            return None;
        }

        let record = Self {
            key: LinkKey { domain: DomainId(u32::from_le_bytes(fixed[16..].try_into().ok()?)), code },
            rev: u64::from_le_bytes(fixed[8..16].try_into().ok()?),
            destination: (flags & (GONE | MUST_UNDERSTAND) == 0).then_some(destination),
            status: RedirectStatus::ALL[usize::from(flags & STATUS_MASK)],
            forward_query: flags & FORWARD_QUERY != 0,
            starts_at_ms,
            expires_at_ms,
            optional,
            must_understand: flags & MUST_UNDERSTAND != 0,
        };
        Some((record, len))
    }
}

/// Iterates over consecutive records, and stops at the first that is cut short or fails its checksum.
pub struct Records<'a> {
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// Whether every byte was part of a record that has been returned.
    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }
}

impl<'a> Iterator for Records<'a> {
    /// A record and its encoding.
    type Item = (Record<'a>, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (record, len) = Record::decode(self.rest)?;
        Some((record, self.rest.split_off(..len)?))
    }
}

//! A batch of clicks for one sink, as a spool stores it and a writer receives it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::link::DomainId;

const MAGIC: [u8; 4] = *b"CEV1";
/// The magic and the checksum, which covers all that follows it.
const UNCHECKED_BYTES: usize = 12;
/// Those, and then the length of the rows, the count of clicks, the first position, the stream and the first time.
const HEADER_BYTES: usize = UNCHECKED_BYTES + 32;

/// What many clicks have in common. A batch holds each visitor once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visitor<'a> {
    pub is_bot: bool,
    pub country: &'a str,
    pub device: &'a str,
    pub browser: &'a str,
    pub os: &'a str,
    pub referrer: &'a str,
    pub user_agent: Option<&'a str>,
    pub referrer_url: Option<&'a str>,
}

impl<'a> Visitor<'a> {
    /// `traits` is as a `Detail` has them. Any that it lacks are unknown.
    pub fn with_traits(traits: &'a str, is_bot: bool) -> Self {
        let mut traits = traits.split('\t').filter(|name| !name.is_empty());
        let [country, device, browser, os, referrer] = [(); _].map(|()| traits.next().unwrap_or("unknown"));
        Self { is_bot, country, device, browser, os, referrer, user_agent: None, referrer_url: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Click<'a> {
    /// The second half of the event's id. The batch's stream is the first.
    pub number: u64,
    pub at_ms: i64,
    pub domain: DomainId,
    pub code: &'a str,
    /// For a link with a password or a click limit, this is encrypted, and only a writer can read it.
    pub url: &'a str,
    /// Counts the batch's visitors from 0.
    pub visitor: u32,
    pub ip: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClickRow<'a> {
    Visitor(#[serde(borrow)] Visitor<'a>),
    Click(#[serde(borrow)] Click<'a>),
}

pub struct ClickBatchWriter {
    bytes: Vec<u8>,
    stream: u64,
    clicks: u32,
    visitors: u32,
    first_at_ms: i64,
}

impl ClickBatchWriter {
    pub fn new(stream: u64) -> Self {
        Self { bytes: vec![0; HEADER_BYTES], stream, clicks: 0, visitors: 0, first_at_ms: 0 }
    }

    pub fn clicks(&self) -> u64 {
        self.clicks.into()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the number by which clicks name this visitor.
    pub fn push_visitor(&mut self, visitor: Visitor) -> u32 {
        self.push(&ClickRow::Visitor(visitor));
        self.visitors += 1;
        self.visitors - 1
    }

    #[inline]
    pub fn push_click(&mut self, click: Click) {
        if self.clicks == 0 {
            self.first_at_ms = click.at_ms;
        }
        self.clicks += 1;
        self.push(&ClickRow::Click(click));
    }

    #[inline]
    fn push(&mut self, row: &ClickRow) {
        postcard::to_io(row, &mut self.bytes).expect("a Vec takes any write");
    }

    /// The whole batch, with its first click at the position `first` of its spool.
    pub fn finish(&mut self, first: u64) -> &[u8] {
        let rows_bytes = (self.bytes.len() - HEADER_BYTES) as u32;
        let fields: [&[u8]; _] = [
            &rows_bytes.to_le_bytes(),
            &self.clicks.to_le_bytes(),
            &first.to_le_bytes(),
            &self.stream.to_le_bytes(),
            &self.first_at_ms.to_le_bytes(),
        ];
        self.bytes[UNCHECKED_BYTES..HEADER_BYTES].copy_from_slice(&fields.concat());

        let checksum = xxh3_64(&self.bytes[UNCHECKED_BYTES..]);
        self.bytes[..4].copy_from_slice(&MAGIC);
        self.bytes[4..UNCHECKED_BYTES].copy_from_slice(&checksum.to_le_bytes());
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.truncate(HEADER_BYTES);
        (self.clicks, self.visitors) = (0, 0);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ClickBatch<'a> {
    /// The position of its first click in its spool.
    pub first: u64,
    /// The position that follows its last click.
    pub end: u64,
    /// Random for each process that records clicks.
    pub stream: u64,
    pub first_at_ms: i64,
    rows: &'a [u8],
}

impl<'a> ClickBatch<'a> {
    /// Reads the batch at the start of `bytes`, and advances past it. `None` if it is cut short or damaged.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let short = |start: usize| u32::from_le_bytes(*header[start..].first_chunk().expect("it is in the header"));
        let long = |start: usize| u64::from_le_bytes(*header[start..].first_chunk().expect("it is in the header"));
        let (rows, rest) = rest.split_at_checked(short(12) as usize)?;
        if header[..4] != MAGIC || xxh3_64(&bytes[UNCHECKED_BYTES..HEADER_BYTES + rows.len()]) != long(4) {
            return None;
        }

        let (first, stream, first_at_ms) = (long(20), long(28), long(36) as i64);
        let end = first.checked_add(short(16).into())?;
        *bytes = rest;
        Some(Self { first, end, stream, first_at_ms, rows })
    }

    /// A batch of the clicks whose positions `keeps` accepts, and of their visitors only. The clicks keep their ids.
    pub fn filter(&self, mut keeps: impl FnMut(u64) -> bool) -> ClickBatchWriter {
        let (mut kept, mut position) = (ClickBatchWriter::new(self.stream), self.first);
        // Each visitor, and its number in the new batch once it has one.
        let mut visitors: Vec<(Visitor, Option<u32>)> = Vec::new();
        for row in self.rows() {
            match row {
                ClickRow::Visitor(visitor) => visitors.push((visitor, None)),
                ClickRow::Click(click) => {
                    if keeps(position)
                        && let Some((visitor, number)) = visitors.get_mut(click.visitor as usize)
                    {
                        let visitor = *number.get_or_insert_with(|| kept.push_visitor(*visitor));
                        kept.push_click(Click { visitor, ..click });
                    }
                    position += 1;
                }
            }
        }
        kept
    }

    /// Stops at a row that is malformed.
    pub fn rows(&self) -> impl Iterator<Item = ClickRow<'a>> + use<'a> {
        let mut rest = self.rows;
        std::iter::from_fn(move || {
            let row;
            (row, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(row)
        })
    }
}

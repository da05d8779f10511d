//! A batch: counts with an id, which a writer applies exactly once.

use std::io::{self, Read, Write};

use super::detail_rows::{self, DetailRow};
use super::rows::Rows;
use crate::link::time::Time;

/// The magic, a checksum of all that follows, the length of the body, the id and the time.
const HEADER_BYTES: usize = 4 + 8 + 4 + 16 + 8;
const BODY_BYTES_MAX: usize = 256 * 1024;

/// Totals and details are sent separately, so that details can wait or be dropped without delaying or losing a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchKind {
    Totals,
    /// Who made the clicks that the totals count: country, device and so on.
    Details,
}

impl BatchKind {
    /// Both begin with the same byte, which `BatchReader` searches for after damage.
    fn magic(self) -> &'static [u8; 4] {
        match self {
            Self::Totals => b"CLK1",
            Self::Details => b"CDT1",
        }
    }

    fn of(batch: &[u8]) -> Option<Self> {
        [Self::Totals, Self::Details].into_iter().find(|kind| batch.starts_with(kind.magic()))
    }

    /// A batch is ended once it reaches this size, which leaves room for one more entry. A writer adds a row for each
    /// partition that a batch touches, and totals are not sorted by partition, so they get the largest batches.
    fn bytes_target(self) -> usize {
        match self {
            Self::Totals => 250 * 1024,
            Self::Details => 128 * 1024,
        }
    }
}

/// The bytes of a batch whose checksum has been verified.
#[derive(Clone, Debug)]
pub struct Batch(Vec<u8>);

fn checksum(batch: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(&batch[12..]).to_le_bytes()
}

fn declared_len(header: &[u8]) -> Option<usize> {
    let body_len = u32::from_le_bytes(header.get(12..16)?.try_into().ok()?) as usize;
    (BatchKind::of(header).is_some() && body_len <= BODY_BYTES_MAX).then_some(HEADER_BYTES + body_len)
}

impl Batch {
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        (declared_len(&bytes)? == bytes.len() && checksum(&bytes) == bytes[4..12]).then_some(Self(bytes))
    }

    pub fn id(&self) -> &[u8] {
        &self.0[16..32]
    }

    /// By the edge's own clock.
    pub fn written_at_ms(&self) -> i64 {
        i64::from_le_bytes(self.0[32..40].try_into().expect("eight bytes"))
    }

    pub fn kind(&self) -> BatchKind {
        BatchKind::of(&self.0).expect("it has been parsed")
    }

    /// The totals. Empty for a batch of details.
    pub fn rows(&self) -> Rows<'_> {
        Rows(self.body(BatchKind::Totals))
    }

    /// The details. Empty for a batch of totals.
    pub fn details(&self) -> impl Iterator<Item = DetailRow<'_>> {
        detail_rows::read(self.body(BatchKind::Details))
    }

    /// How many clicks the batch counts or describes.
    pub fn clicks(&self) -> u64 {
        let all = self.rows().map(|row| row.clicks).chain(self.details().map(|described| described.clicks));
        all.fold(0, u64::saturating_add)
    }

    fn body(&self, kind: BatchKind) -> &[u8] {
        if self.kind() == kind { &self.0[HEADER_BYTES..] } else { &[] }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Cuts a stream of entries into batches, each with a new id.
pub struct BatchWriter<W> {
    kind: BatchKind,
    out: W,
    batch: Vec<u8>,
}

impl<W: Write> BatchWriter<W> {
    pub fn new(kind: BatchKind, out: W) -> Self {
        Self { kind, out, batch: vec![0; HEADER_BYTES] }
    }

    /// The buffer to append entries to.
    #[inline]
    pub fn body(&mut self) -> &mut Vec<u8> {
        &mut self.batch
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.len() >= self.kind.bytes_target()
    }

    pub fn out(&mut self) -> &mut W {
        &mut self.out
    }

    /// Writes the batch, unless it is empty, and begins another.
    pub fn end(&mut self) -> io::Result<()> {
        let body_len = (self.batch.len() - HEADER_BYTES) as u32;
        if body_len == 0 {
            return Ok(());
        }

        self.batch[..4].copy_from_slice(self.kind.magic());
        self.batch[12..16].copy_from_slice(&body_len.to_le_bytes());
        rand::fill(&mut self.batch[16..32]);
        self.batch[32..40].copy_from_slice(&Time::now().unix_ms().to_le_bytes());
        let sum = checksum(&self.batch);
        self.batch[4..12].copy_from_slice(&sum);

        self.out.write_all(&self.batch)?;
        self.batch.truncate(HEADER_BYTES);
        Ok(())
    }
}

/// Reads consecutive batches, and skips any that are damaged.
pub struct BatchReader<R> {
    input: R,
    pending: Vec<u8>,
    /// How many bytes were not part of a valid batch.
    pub damaged_bytes: usize,
    /// How many bytes were part of a valid batch.
    batch_bytes: usize,
}

impl<R: Read> BatchReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, pending: Vec::new(), damaged_bytes: 0, batch_bytes: 0 }
    }

    /// Where in the input the latest batch ended.
    pub fn offset(&self) -> u64 {
        (self.batch_bytes + self.damaged_bytes) as u64
    }

    pub fn next_batch(&mut self) -> io::Result<Option<Batch>> {
        loop {
            self.fill(HEADER_BYTES)?;
            if self.pending.is_empty() {
                return Ok(None);
            }
            if let Some(len) = declared_len(&self.pending) {
                self.fill(len)?;
                if let Some(batch) = self.pending.get(..len).and_then(|bytes| Batch::parse(bytes.to_vec())) {
                    self.pending.drain(..len);
                    self.batch_bytes += len;
                    return Ok(Some(batch));
                }
            }

            // Damage: skip to the next byte that could begin a batch.
            self.fill(4096)?;
            let skipped = memchr::memchr(BatchKind::Totals.magic()[0], &self.pending[1..])
                .map_or(self.pending.len(), |next| next + 1);
            self.pending.drain(..skipped);
            self.damaged_bytes += skipped;
        }
    }

    fn fill(&mut self, len: usize) -> io::Result<()> {
        let missing = len.saturating_sub(self.pending.len());
        self.pending.reserve(missing);
        self.input.by_ref().take(missing as u64).read_to_end(&mut self.pending).map(drop)
    }
}

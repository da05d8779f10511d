//! A batch: rows with an id, which a writer applies exactly once.

use std::io::{self, Read, Write};

use super::rows::{Row, Rows};
use crate::link::time::Time;

const MAGIC: &[u8; 4] = b"CLK1";
/// The magic, a checksum of all that follows, the length of the rows, the id and the time.
const HEADER_BYTES: usize = 4 + 8 + 4 + 16 + 8;
/// A batch ends with the row that passes this: about 6,000 rows, or a tenth of a second of Postgres's time.
const ROWS_BYTES_TARGET: usize = 128 * 1024;
const ROWS_BYTES_MAX: usize = 256 * 1024;

/// The bytes of a batch whose checksum has been verified.
#[derive(Clone, Debug)]
pub struct Batch(Vec<u8>);

fn checksum(batch: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(&batch[12..]).to_le_bytes()
}

fn declared_len(header: &[u8]) -> Option<usize> {
    let rows_len = u32::from_le_bytes(header.get(12..16)?.try_into().ok()?) as usize;
    (header.starts_with(MAGIC) && rows_len <= ROWS_BYTES_MAX).then_some(HEADER_BYTES + rows_len)
}

impl Batch {
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        (declared_len(&bytes)? == bytes.len() && checksum(&bytes) == bytes[4..12]).then_some(Self(bytes))
    }

    pub fn id(&self) -> &[u8] {
        &self.0[16..32]
    }

    pub fn sealed_at_ms(&self) -> i64 {
        i64::from_le_bytes(self.0[32..40].try_into().expect("eight bytes"))
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows(&self.0[HEADER_BYTES..])
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Cuts a stream of rows into batches, each with a new id.
pub(super) struct BatchWriter<W> {
    out: W,
    batch: Vec<u8>,
}

impl<W: Write> BatchWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, batch: vec![0; HEADER_BYTES] }
    }

    #[inline]
    pub fn push(&mut self, row: Row) -> io::Result<()> {
        row.encode(&mut self.batch);
        if self.batch.len() >= ROWS_BYTES_TARGET { self.end_batch() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<W> {
        if self.batch.len() > HEADER_BYTES {
            self.end_batch()?;
        }
        Ok(self.out)
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let rows_len = (self.batch.len() - HEADER_BYTES) as u32;
        self.batch[..4].copy_from_slice(MAGIC);
        self.batch[12..16].copy_from_slice(&rows_len.to_le_bytes());
        rand::fill(&mut self.batch[16..32]);
        self.batch[32..40].copy_from_slice(&Time::now().unix_ms().to_le_bytes());
        let sum = checksum(&self.batch);
        self.batch[4..12].copy_from_slice(&sum);
        self.out.write_all(&self.batch)?;
        self.batch.truncate(HEADER_BYTES);
        Ok(())
    }
}

/// Reads batches that lie end to end, passing over any that are damaged.
pub struct BatchReader<R> {
    input: R,
    pending: Vec<u8>,
    /// How many bytes were not part of a whole batch.
    pub damaged_bytes: usize,
}

impl<R: Read> BatchReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, pending: Vec::new(), damaged_bytes: 0 }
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
                    return Ok(Some(batch));
                }
            }
            self.fill(4096)?;
            let skipped = memchr::memchr(MAGIC[0], &self.pending[1..]).map_or(self.pending.len(), |next| next + 1);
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

//! Sorting rows, and adding up sorted runs of them in memory that does not depend on their length.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Read, Write};

use super::batch::{Batch, BatchReader, BatchWriter};
use super::rows::{Row, Rows};

/// A key's first 16 bytes, which hold all of a generated code. Comparing these settles nearly every comparison.
#[inline]
fn prefix(key: &[u8]) -> u128 {
    let mut start = [0; 16];
    let len = key.len().min(16);
    start[..len].copy_from_slice(&key[..len]);
    u128::from_be_bytes(start)
}

/// Writes rows in the order of their keys.
pub fn write_sorted<W: Write>(rows: Rows, out: W) -> io::Result<W> {
    let mut sorted: Vec<(u128, Row)> = rows.map(|row| (prefix(row.key), row)).collect();
    sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.key.cmp(b.1.key)));
    let mut writer = BatchWriter::new(out);
    sorted.into_iter().try_for_each(|(_, row)| writer.push(row))?;
    writer.finish()
}

struct Run<'a, R> {
    reader: &'a mut BatchReader<R>,
    batch: Option<Batch>,
    offset: usize,
}

/// A run's next row: the key's prefix, the rest of the key and its length, then the run and the count.
type Front = Reverse<(u128, Vec<u8>, usize, usize, u64)>;

impl<R: Read> Run<'_, R> {
    /// Loads the next row into `front`, if there is one.
    fn advance(&mut self, Reverse(front): &mut Front) -> io::Result<bool> {
        loop {
            if let Some((row, len)) = self.batch.as_ref().and_then(|batch| Row::decode(&batch.rows().0[self.offset..]))
            {
                self.offset += len;
                (front.0, front.2, front.4) = (prefix(row.key), row.key.len(), row.clicks);
                front.1.clear();
                front.1.extend_from_slice(row.key.get(16..).unwrap_or_default());
                return Ok(true);
            }
            (self.batch, self.offset) = (self.reader.next_batch()?, 0);
            if self.batch.is_none() {
                return Ok(false);
            }
        }
    }
}

/// Writes one row for each key in the sorted `inputs`.
pub fn merge<R: Read, W: Write>(inputs: &mut [BatchReader<R>], out: W) -> io::Result<W> {
    let mut runs: Vec<_> = inputs.iter_mut().map(|reader| Run { reader, batch: None, offset: 0 }).collect();
    let mut fronts = BinaryHeap::new();
    for (number, run) in runs.iter_mut().enumerate() {
        let mut front = Reverse((0, Vec::new(), 0, number, 0));
        if run.advance(&mut front)? {
            fronts.push(front);
        }
    }
    let mut writer = BatchWriter::new(out);
    let (mut key, mut next_key, mut clicks) = (Vec::new(), Vec::new(), 0u64);
    while let Some(mut front) = fronts.peek_mut() {
        let Reverse((start, rest, len, run, more_clicks)) = &*front;
        next_key.clear();
        next_key.extend_from_slice(&start.to_be_bytes());
        next_key.extend_from_slice(rest);
        next_key.truncate(*len);
        if next_key != key {
            if clicks > 0 {
                writer.push(Row { key: &key, clicks })?;
            }
            std::mem::swap(&mut key, &mut next_key);
            clicks = 0;
        }
        clicks = clicks.saturating_add(*more_clicks);
        if !runs[*run].advance(&mut front)? {
            PeekMut::pop(front);
        }
    }
    if clicks > 0 {
        writer.push(Row { key: &key, clicks })?;
    }
    writer.finish()
}

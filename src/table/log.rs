//! One shard's append-only file of records.
//!
//! The log is written with `pwrite`, and its mapping is read-only, so a full disk is an error and never a SIGBUS.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::files::{create_temporary, temporary_path};
use super::index::LOG_BYTES_MAX;
use super::mapping::LogMapping;
use crate::wire::record::Records;

const MAGIC: &[u8; 8] = b"CAROMRC1";
pub const HEADER_BYTES: usize = 32;
/// Tests use small mappings so that they outgrow them.
const MAPPING_BYTES_MIN: usize = if cfg!(test) { 4096 } else { 16 << 20 };

pub struct Log {
    file: Arc<File>,
    /// Differs for each new log file, so that an index or a checkpoint can name the exact file that it describes.
    generation: u64,
    mapping: Arc<LogMapping>,
}

fn header(seed: u64, number: usize, generation: u64) -> Vec<u8> {
    [*MAGIC, seed.to_le_bytes(), (number as u64).to_le_bytes(), generation.to_le_bytes()].concat()
}

/// The generation in the header at the start of `bytes`, or `None` if the header is not for this seed and shard.
pub fn generation_of(bytes: &[u8], seed: u64, number: usize) -> Option<u64> {
    let found = bytes.first_chunk::<HEADER_BYTES>()?;
    let generation = u64::from_le_bytes(*found.last_chunk()?);
    (*found == *header(seed, number, generation)).then_some(generation)
}

/// Maps a log that is `len` bytes long, with room for it to double.
fn map(file: &File, len: usize) -> io::Result<Arc<LogMapping>> {
    // The kernel must not read ahead of a `pread` of one record.
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::Random)?;
    let mapping = LogMapping::map(file, (2 * len).next_power_of_two().max(MAPPING_BYTES_MIN))?;
    // SAFETY: each caller has just measured, written or truncated the file to at least `len` bytes. A `Log` writes only
    // past its length, `truncate` unmaps the file first, and the directory's lock keeps other processes out.
    unsafe { mapping.extend_to(len) };
    Ok(Arc::new(mapping))
}

impl Log {
    pub fn create(path: &Path, seed: u64, number: usize, generation: u64) -> io::Result<Self> {
        let file = create_temporary(path)?;
        file.write_all_at(&header(seed, number, generation), 0)?;
        fs::rename(temporary_path(path), path)?;
        Ok(Self { mapping: map(&file, HEADER_BYTES)?, file: Arc::new(file), generation })
    }

    /// Opens the log at `path`, unless it is missing or is not for this seed and shard. Its last record may be torn.
    pub fn open(path: &Path, seed: u64, number: usize) -> io::Result<Option<Self>> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mapping = map(&file, file.metadata()?.len() as usize)?;
        Ok(generation_of(mapping.get(), seed, number).map(|generation| Self {
            file: Arc::new(file),
            generation,
            mapping,
        }))
    }

    /// Reads valid records from `start`. Returns the offset at which they end, and their number.
    pub fn scan(&self, start: usize) -> (usize, usize) {
        self.mapping.prefault(start..self.len());
        Records::new(&self.mapping.get()[start..])
            .fold((start, 0), |(end, count), (_, bytes)| (end + bytes.len(), count + 1))
    }

    /// Cuts off a torn tail. Panics if the mapping has already been shared.
    pub fn truncate(self, len: usize) -> io::Result<Self> {
        if len == self.len() {
            return Ok(self);
        }

        drop(Arc::into_inner(self.mapping).expect("a mapped file is never shortened"));
        self.file.set_len(len as u64)?;
        Ok(Self { mapping: map(&self.file, len)?, ..self })
    }

    /// Appends whole records. The log may move to a new mapping; the old one stays valid but stops growing. If
    /// `is_in_memory`, all of the new mapping is read in.
    pub fn append(&mut self, records: &[u8], is_in_memory: bool) -> io::Result<()> {
        let (start, end) = (self.len(), self.len() + records.len());
        if end > LOG_BYTES_MAX {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the shard has reached 64 GiB"));
        }

        self.file.write_all_at(records, start as u64)?;
        if end > self.mapping.capacity() {
            self.mapping = map(&self.file, end)?;
            self.mapping.prefault(if is_in_memory { 0 } else { start }..end);
        } else {
            // SAFETY: the write above has made the file `end` bytes long, and later appends start at `end`.
            unsafe { self.mapping.extend_to(end) };
            self.mapping.prefault(start..end);
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn len(&self) -> usize {
        self.mapping.get().len()
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub fn mapping(&self) -> &Arc<LogMapping> {
        &self.mapping
    }
}

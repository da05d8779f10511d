//! The table's memory mappings: of an index, of a log, and of the record cache's anonymous memory.
//!
//! `faults.rs` deals with a disk that fails under the first two. Both rely on the edge's lock on its directory: no
//! other process writes or truncates these files.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::mm::madvise;

use super::faults::Registration;
use super::files::create_temporary;

/// An index file, mapped as atomic 64-bit words that one thread changes while others read.
pub struct IndexMapping {
    /// Declared first, so that it is dropped before the mapping.
    _registration: Option<Registration>,
    map: MmapRaw,
    file: Arc<File>,
}

impl IndexMapping {
    /// Maps all of `file`.
    ///
    /// # Safety
    /// While the mapping lives, no process may shorten the file, or write to it except through an `IndexMapping`.
    pub unsafe fn map(file: File) -> io::Result<Self> {
        let (map, file) = (MmapRaw::map_raw(&file)?, Arc::new(file));
        map.advise(Advice::Random)?;
        Ok(Self { _registration: Some(Registration::writable(&map, &file)), map, file })
    }

    /// Creates and maps the temporary file for `path`, with `bytes` of zeros. Its blocks are allocated now, so that on
    /// most file systems a full disk is an error here and not a SIGBUS later.
    pub fn allocate(path: &Path, bytes: usize) -> io::Result<Self> {
        let file = create_temporary(path)?;
        fallocate(&file, FallocateFlags::empty(), 0, bytes as u64)?;
        // SAFETY: the file is new and in the locked directory, and from here on only this mapping changes it.
        unsafe { Self::map(file) }
    }

    /// Like `allocate`, but on a full disk the words are kept in memory and the file stays empty.
    pub fn allocate_or_keep_in_memory(path: &Path, bytes: usize) -> io::Result<Self> {
        let file = create_temporary(path)?;
        match fallocate(&file, FallocateFlags::empty(), 0, bytes as u64) {
            // SAFETY: the file is new and in the locked directory, and from here on only this mapping changes it.
            Ok(()) => unsafe { Self::map(file) },
            Err(Errno::NOSPC | Errno::DQUOT) => {
                tracing::warn!("the disk is full, so an index is kept in memory; the next start builds it again");
                file.set_len(0)?;
                let map = MmapOptions::new().len(bytes).map_anon()?.into();
                Ok(Self { _registration: None, map, file: Arc::new(file) })
            }
            Err(error) => Err(error.into()),
        }
    }

    #[inline]
    pub fn get(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable and lives as long as `self`; any bits are a valid
        // `AtomicU64`; and it is only ever reached through atomics.
        unsafe { std::slice::from_raw_parts(self.map.as_mut_ptr().cast(), self.map.len() / 8) }
    }

    pub fn prefault(&self) {
        prefault(&self.map, 0..self.map.len());
    }

    pub fn prefault_words(&self, words: Range<usize>) {
        prefault(&self.map, words.start * 8..self.map.len().min(words.end * 8));
    }

    /// Has the kernel start reading the page that holds `word`, without waiting for it.
    pub fn start_reading(&self, word: usize) {
        let _ = self.map.advise_range(Advice::WillNeed, word * 8, 8);
    }

    pub fn sync(&self) -> io::Result<()> {
        // Unlike `msync`, this also covers what was written before a fault made the mapping private.
        self.file.sync_data()
    }
}

/// A read-only mapping of an append-only file. It reaches past the end of the file, to leave room for growth, but only
/// the first `len` bytes can be read.
pub struct LogMapping {
    /// Declared first, so that it is dropped before the mapping.
    _registration: Registration,
    map: MmapRaw,
    len: AtomicUsize,
}

impl LogMapping {
    /// Maps `capacity` bytes of `file`, of which none is readable yet.
    pub fn map(file: &File, capacity: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(capacity).map_raw_read_only(file)?;
        map.advise(Advice::Random)?;
        Ok(Self { _registration: Registration::read_only(&map, file), map, len: AtomicUsize::new(0) })
    }

    pub fn capacity(&self) -> usize {
        self.map.len()
    }

    /// Makes the first `len` bytes readable.
    ///
    /// # Safety
    /// The file must be at least `len` bytes long. While this mapping lives, those bytes must never be overwritten or
    /// truncated.
    pub unsafe fn extend_to(&self, len: usize) {
        assert!(len <= self.capacity());
        self.len.fetch_max(len, Ordering::Release);
    }

    #[inline]
    pub fn get(&self) -> &[u8] {
        // SAFETY: `extend_to` keeps `len` within the mapping, and its caller promises that the bytes exist and are
        // final.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr(), self.len.load(Ordering::Acquire)) }
    }

    pub fn prefault(&self, range: Range<usize>) {
        prefault(&self.map, range);
    }

    /// Has the kernel reclaim the pages of `range` now, and not other pages later.
    pub fn page_out(&self, range: Range<usize>) {
        let start = range.start / rustix::param::page_size() * rustix::param::page_size();
        let bytes = &self.get()[start..range.end];
        // SAFETY: the range is part of this mapping, and the advice changes no contents. Kernels before 5.4 refuse it.
        let _ = unsafe { madvise(bytes.as_ptr().cast_mut().cast(), bytes.len(), rustix::mm::Advice::LinuxPageOut) };
    }
}

/// Atomic 64-bit words that are zero, and take no memory, until they are written.
pub struct AnonymousMapping(MmapRaw);

impl AnonymousMapping {
    pub fn new(words: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(words * 8).no_reserve_swap().map_anon()?.into()))
    }

    #[inline]
    pub fn get(&self) -> &[AtomicU64] {
        // SAFETY: as for `IndexMapping::get`.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }

    /// Zeroes `words`, which must be whole pages, and gives their memory back.
    pub fn release(&self, words: Range<usize>) {
        let words = &self.get()[words];
        // SAFETY: the range is part of this mapping. It is only reached through atomics, which may change at any time.
        let _ =
            unsafe { madvise(words.as_ptr().cast_mut().cast(), size_of_val(words), rustix::mm::Advice::LinuxDontNeed) };
    }
}

/// Reads pages in and maps them, so that a serving loop does not stall on its first touch.
fn prefault(map: &MmapRaw, range: Range<usize>) {
    // Small steps, because each call holds the process's mmap lock, and the kernel limits the size of one read-ahead.
    const STEP_BYTES: usize = 128 * 1024;
    for advice in [Advice::WillNeed, Advice::PopulateRead] {
        for start in range.clone().step_by(STEP_BYTES) {
            // Errors are ignored: kernels before 5.14 refuse `PopulateRead`, and then fault pages in on demand.
            let _ = map.advise_range(advice, start, STEP_BYTES.min(range.end - start));
        }
    }
}

/// Starts loading the cache line that holds `value`, without waiting for it.
#[inline]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

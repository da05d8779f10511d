//! The table's two kinds of memory mapping, and all of its unsafe code.
//!
//! Both rely on the edge's lock on its directory: no other process writes or truncates these files.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};

/// A file seen as atomic words, which one thread changes while others read.
pub struct Words(MmapRaw);

impl Words {
    /// Maps all of `file`, whose blocks must be allocated: a write to a hole on a full disk is a SIGBUS.
    pub fn map(file: &File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(file)?;
        map.advise(Advice::Random)?;
        Ok(Self(map))
    }

    #[inline]
    pub fn get(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable and lives as long as `self`; any bits are a valid
        // `AtomicU64`; and it is only ever reached through atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }

    pub fn prefault(&self) {
        prefault(&self.0, 0..self.0.len());
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The settled prefix of an append-only file. The mapping reaches past the file's end, so that it can grow.
pub struct Prefix {
    map: MmapRaw,
    len: AtomicUsize,
}

impl Prefix {
    /// Maps `capacity` bytes of `file`, of which none is readable yet.
    pub fn map(file: &File, capacity: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(capacity).map_raw_read_only(file)?;
        map.advise(Advice::Random)?;
        Ok(Self { map, len: AtomicUsize::new(0) })
    }

    pub fn capacity(&self) -> usize {
        self.map.len()
    }

    /// Makes the first `len` bytes readable. They must be in the file, and must never be written or cut off
    /// while this mapping lives; `log.rs`, the only caller, writes past `len` alone.
    pub(super) fn extend_to(&self, len: usize) {
        assert!(len <= self.capacity());
        self.len.fetch_max(len, Ordering::Release);
    }

    #[inline]
    pub fn get(&self) -> &[u8] {
        // SAFETY: `extend_to` keeps `len` within the mapping, and covers only bytes that exist and are final.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr(), self.len.load(Ordering::Acquire)) }
    }

    pub fn prefault(&self, range: Range<usize>) {
        prefault(&self.map, range);
    }
}

/// Reads pages in and maps them, so that a serving loop does not stall on its first touch.
fn prefault(map: &MmapRaw, range: Range<usize>) {
    // Small steps, because each holds the process's mapping lock, and the kernel caps one read-ahead.
    const STEP_BYTES: usize = 128 * 1024;
    for advice in [Advice::WillNeed, Advice::PopulateRead] {
        for start in range.clone().step_by(STEP_BYTES) {
            // Advice only: kernels before 5.14 refuse the second, and then fault pages in on demand.
            let _ = map.advise_range(advice, start, STEP_BYTES.min(range.end - start));
        }
    }
}

/// Starts loading the cache line that holds `place`, without waiting for it.
#[inline]
pub fn prefetch<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(place).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

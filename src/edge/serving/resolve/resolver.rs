//! One core's sources of links, and the prefetching that hides their cache misses.

use memchr::memmem::Finder;

use super::hot_cache::HotCache;
use crate::link::{DomainId, LinkKey};
use crate::table::{KeyHash, Reader, Table};

/// The most requests that are prefetched for in one turn of the loop.
const GUESSES_MAX: usize = 256;
/// How far ahead a pipeline's requests are prefetched for.
const LOOKAHEAD_BYTES: usize = 16 * 1024;

pub struct Resolver {
    pub hot_cache: HotCache,
    pub reader: Reader,
    /// The domain of the last request, which is the best guess for the next.
    pub last_domain: DomainId,
    guesses: Vec<KeyHash>,
    end_of_head: Finder<'static>,
}

impl Resolver {
    pub fn new(table: &Table) -> Self {
        Self {
            hot_cache: HotCache::default(),
            reader: table.reader(),
            last_domain: DomainId::DEFAULT,
            guesses: Vec::with_capacity(GUESSES_MAX),
            end_of_head: Finder::new(b"\r\n\r\n"),
        }
    }

    /// Guesses the link that the request at the start of `input` names, and starts loading it into the processor's
    /// cache. The load overlaps with parsing the request.
    #[inline]
    pub fn prefetch(&mut self, input: &[u8]) {
        if let Some(hash) = self.guess(input)
            && !self.hot_cache.prefetch(hash)
        {
            self.reader.prefetch_record(hash);
        }
    }

    /// Like `prefetch`, for all the requests of one turn of the loop.
    #[inline]
    pub fn prefetch_batch<'a>(&mut self, inputs: impl Iterator<Item = &'a [u8]>) {
        let mut guesses = std::mem::take(&mut self.guesses);
        guesses.extend(inputs.filter_map(|input| self.guess(input)).take(GUESSES_MAX));
        self.prefetch_all(guesses);
    }

    /// Like `prefetch`, for the requests that follow each other from the start of `input`. Returns how many bytes of
    /// `input` that covers.
    #[inline]
    pub fn prefetch_pipeline(&mut self, input: &[u8]) -> usize {
        let ahead = &input[..input.len().min(LOOKAHEAD_BYTES)];
        let starts = std::iter::once(0).chain(self.end_of_head.find_iter(ahead).map(|end| end + 4));
        let mut guesses = std::mem::take(&mut self.guesses);
        guesses.extend(starts.filter_map(|start| self.guess(&input[start..])).take(GUESSES_MAX));

        self.prefetch_all(guesses);
        ahead.len()
    }

    /// Each step is taken for every guess before the next step, so that their cache misses overlap.
    fn prefetch_all(&mut self, mut guesses: Vec<KeyHash>) {
        for &hash in &guesses {
            self.hot_cache.prefetch_set(hash);
        }
        // Only links that are not in the hot cache need the table.
        guesses.retain(|&hash| !self.hot_cache.prefetch(hash));
        for &hash in &guesses {
            self.reader.prefetch_slot(hash);
        }
        for hash in guesses.drain(..) {
            self.reader.prefetch_record(hash);
        }
        self.guesses = guesses;
    }

    #[inline]
    fn guess(&self, input: &[u8]) -> Option<KeyHash> {
        let rest = input.strip_prefix(b"GET /")?.first_chunk::<32>()?;
        let code = &rest[..memchr::memchr2(b' ', b'?', rest)?];
        Some(self.reader.hash(LinkKey { domain: self.last_domain, code }))
    }
}

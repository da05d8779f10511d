//! A core's spare buffers. A connection borrows one only while it has bytes to hold, so an idle one costs none.

use crate::http::HEAD_BYTES_MAX;
use crate::link::DESTINATION_BYTES_MAX;

/// A connection takes no further request while it has this much output waiting.
pub const OUTPUT_HIGH_WATER_BYTES: usize = 16 * 1024;
/// Room for the longest redirect, a forwarded query included, on top of the high-water mark, or for a domain's largest
/// file and its head. Only the part that is used becomes resident. The odd size spreads the buffers over the processor's
/// cache sets, as long as it stays below the 128 KiB from which `malloc` maps whole pages.
const BUFFER_BYTES: usize = 124 * 1024 + 1344;
const _: () = assert!(BUFFER_BYTES >= OUTPUT_HIGH_WATER_BYTES + DESTINATION_BYTES_MAX + HEAD_BYTES_MAX + 1344);
/// One for each request that a turn of the loop can receive.
const BUFFERS: usize = 512;

pub struct Buffers(Vec<Vec<u8>>);

impl Default for Buffers {
    fn default() -> Self {
        Self((0..BUFFERS).map(|_| Vec::with_capacity(BUFFER_BYTES)).collect())
    }
}

impl Buffers {
    /// Gives `buffer` a spare's memory if it has none. If slow clients hold all the spares, `buffer` allocates as it
    /// grows.
    #[inline]
    pub fn ensure_allocated<'a>(&mut self, buffer: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        if buffer.capacity() == 0 {
            *buffer = self.0.pop().unwrap_or_default();
        }
        buffer
    }

    #[inline]
    pub fn give_back(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= BUFFER_BYTES && self.0.len() < BUFFERS {
            buffer.clear();
            buffer.shrink_to(BUFFER_BYTES);
            self.0.push(buffer);
        }
    }

    /// Copies the bytes of `buffer` into an allocation of their own size, and returns the buffer to the pool.
    pub fn detach(&mut self, buffer: &mut Vec<u8>) -> Vec<u8> {
        let bytes = buffer.to_vec();
        self.give_back(std::mem::take(buffer));
        bytes
    }
}

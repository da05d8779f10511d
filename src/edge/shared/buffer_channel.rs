//! A lock-free channel that carries full buffers from each core to one consumer thread, and the emptied buffers back.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use super::inbox::Inbox;

/// As tallies, these hold about 750,000 different links. As click events, they hold from 20,000 to 80,000 clicks.
const BUFFERS_PER_CORE: usize = 32;

pub struct BufferChannel {
    cores: Box<[CoreQueues]>,
    consumer: OnceLock<Thread>,
    /// The clicks that were lost on the way to a writer.
    pub dropped: CachePadded<AtomicU64>,
}

struct CoreQueues {
    full: ArrayQueue<Vec<u8>>,
    empty: Inbox<Vec<u8>>,
}

impl BufferChannel {
    pub fn new(cores: usize, buffer_bytes: usize) -> Arc<Self> {
        let queues = |_| {
            let empty = Inbox::new(BUFFERS_PER_CORE);
            while empty.push(Vec::with_capacity(buffer_bytes)).is_ok() {}
            CoreQueues { full: ArrayQueue::new(BUFFERS_PER_CORE), empty }
        };
        Arc::new(Self {
            cores: (0..cores).map(queues).collect(),
            consumer: OnceLock::new(),
            dropped: Default::default(),
        })
    }

    /// Names the thread to unpark when a buffer is full.
    pub fn set_consumer(&self, thread: Thread) {
        self.consumer.set(thread).expect("there is one consumer");
    }

    /// Consumes one full buffer from each core that has one. Returns false if no core had any.
    pub fn consume_each(&self, mut take: impl FnMut(&[u8])) -> bool {
        let mut took_any = false;
        for CoreQueues { full, empty } in &self.cores {
            let Some(mut buffer) = full.pop() else { continue };
            take(&buffer);
            buffer.clear();
            empty.push(buffer).expect("the queue has a place for every buffer");
            took_any = true;
        }
        took_any
    }
}

/// One core's end of a `BufferChannel`.
pub struct Producer {
    channel: Arc<BufferChannel>,
    core: usize,
    /// Used last in, first out, so that few of them pass through the processor's cache.
    spares: Vec<Vec<u8>>,
    /// Clicks that found no room, and are not yet in the channel's `dropped`.
    pub dropped: u64,
}

impl Producer {
    pub fn new(channel: Arc<BufferChannel>, core: usize) -> Self {
        Self { channel, core, spares: Vec::with_capacity(BUFFERS_PER_CORE), dropped: 0 }
    }

    /// Gives `swap` an empty buffer, and sends the full one that it returns. Returns false if no empty buffer is left.
    #[cold]
    pub fn send(&mut self, swap: impl FnOnce(Vec<u8>) -> Vec<u8>) -> bool {
        let CoreQueues { full, empty } = &self.channel.cores[self.core];
        self.spares.extend(std::iter::from_fn(|| empty.pop()));
        let Some(spare) = self.spares.pop() else { return false };
        full.push(swap(spare)).expect("the queue has a place for every buffer");
        if let Some(consumer) = self.channel.consumer.get() {
            consumer.unpark();
        }
        true
    }

    pub fn report_dropped(&mut self) {
        if self.dropped > 0 {
            self.channel.dropped.fetch_add(std::mem::take(&mut self.dropped), Ordering::Relaxed);
        }
    }
}

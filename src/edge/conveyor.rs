//! Rings on which buffers go full from each core to one collecting thread, and come back empty.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

/// As tallies, they hold about 750,000 different links; as sightings, about 22,000 clicks.
const BUFFERS_PER_CORE: usize = 32;

pub struct Conveyor {
    cores: Box<[Ring]>,
    collector: OnceLock<Thread>,
    /// The clicks that were lost on the way to a writer.
    pub dropped: CachePadded<AtomicU64>,
}

struct Ring {
    full: ArrayQueue<Vec<u8>>,
    empty: ArrayQueue<Vec<u8>>,
}

impl Conveyor {
    pub fn new(cores: usize, buffer_bytes: usize) -> Arc<Self> {
        let ring = |_| {
            let empty = ArrayQueue::new(BUFFERS_PER_CORE);
            while empty.push(Vec::with_capacity(buffer_bytes)).is_ok() {}
            Ring { full: ArrayQueue::new(BUFFERS_PER_CORE), empty }
        };
        Arc::new(Self {
            cores: (0..cores).map(ring).collect(),
            collector: OnceLock::new(),
            dropped: Default::default(),
        })
    }

    /// Names the thread to unpark when a buffer is full.
    pub fn set_collector(&self, thread: Thread) {
        self.collector.set(thread).expect("there is one collector");
    }

    /// Empties one buffer from each core that has a full one, and says whether any had.
    pub fn take_each(&self, mut take: impl FnMut(&[u8])) -> bool {
        let mut took_any = false;
        for Ring { full, empty } in &self.cores {
            let Some(mut buffer) = full.pop() else { continue };
            take(&buffer);
            buffer.clear();
            empty.push(buffer).expect("the ring has a place for every buffer");
            took_any = true;
        }
        took_any
    }
}

/// A core's end of a conveyor.
pub struct Loader {
    conveyor: Arc<Conveyor>,
    core: usize,
    /// Used last in, first out, so that few of them pass through the processor's cache.
    spares: Vec<Vec<u8>>,
    /// Clicks that found no room, and that the conveyor has yet to hear of.
    pub dropped: u64,
}

impl Loader {
    pub fn new(conveyor: Arc<Conveyor>, core: usize) -> Self {
        Self { conveyor, core, spares: Vec::with_capacity(BUFFERS_PER_CORE), dropped: 0 }
    }

    /// Sends the full buffer that `swap` gives for an empty one. False if no empty one has come back.
    #[cold]
    pub fn send(&mut self, swap: impl FnOnce(Vec<u8>) -> Vec<u8>) -> bool {
        let Ring { full, empty } = &self.conveyor.cores[self.core];
        self.spares.extend(std::iter::from_fn(|| empty.pop()));
        let Some(spare) = self.spares.pop() else { return false };
        full.push(swap(spare)).expect("the ring has a place for every buffer");
        if let Some(collector) = self.conveyor.collector.get() {
            collector.unpark();
        }
        true
    }

    pub fn report_dropped(&mut self) {
        if self.dropped > 0 {
            self.conveyor.dropped.fetch_add(std::mem::take(&mut self.dropped), Ordering::Relaxed);
        }
    }
}

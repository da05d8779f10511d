//! A bounded queue from one thread to a serving loop, which never makes the loop wait.
//!
//! `ArrayQueue::pop` spins while a push is half done. If the loop has just preempted the pushing thread on its own core,
//! that lasts for the loop's whole time slice. So the loop pops only as many items as have been pushed completely.

use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam_queue::ArrayQueue;

pub struct Inbox<T> {
    items: ArrayQueue<T>,
    ready: AtomicUsize,
}

impl<T> Inbox<T> {
    pub fn new(capacity: usize) -> Self {
        Self { items: ArrayQueue::new(capacity), ready: AtomicUsize::new(0) }
    }

    /// Gives `item` back if the queue is full.
    pub fn push(&self, item: T) -> Result<(), T> {
        self.items.push(item)?;
        self.ready.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Only one thread may call this.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        if self.ready.load(Ordering::Acquire) == 0 {
            return None;
        }
        self.ready.fetch_sub(1, Ordering::Relaxed);
        self.items.pop()
    }
}

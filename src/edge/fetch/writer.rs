//! The control thread's end of the queue of requests for codes that a bounded edge does not hold.

use std::io;
use std::sync::Arc;

use tokio::net::UnixDatagram;

use crate::edge::shared::Shared;
use crate::edge::shared::fetch::{Fetch, Source};

pub struct WriterFetches {
    shared: Arc<Shared>,
    /// A loop sends a byte here after it has queued requests.
    wakeups: UnixDatagram,
}

impl WriterFetches {
    /// From now on, the loops queue each code that the table lacks or has lost, and wait for no read of the feed.
    pub fn attach(shared: Arc<Shared>) -> io::Result<Self> {
        let (sender, receiver) = std::os::unix::net::UnixDatagram::pair()?;
        sender.set_nonblocking(true)?;
        receiver.set_nonblocking(true)?;
        let wakeups = UnixDatagram::from_std(receiver)?;

        // If the socket is full, a wake-up is already waiting.
        shared.fetches.queue(Source::Writer, 0).attach(move || drop(sender.send(&[0])));
        shared.fetches.set_bounded(true);
        Ok(Self { shared, wakeups })
    }

    /// Has the loops treat the table as whole from now on. A loop may still queue a request in its current turn, so keep
    /// taking requests. Answer them with `Answer::Absent`, and the loops handle them again as a full edge would.
    pub fn detach(&self) {
        self.shared.fetches.set_bounded(false);
    }

    /// Waits until a request is queued. It is safe to cancel.
    pub async fn until_requested(&self) {
        while self.shared.fetches.queue(Source::Writer, 0).is_empty() {
            self.wakeups.recv(&mut [0]).await.expect("the sender is in `shared`");
        }
    }

    /// Takes up to `max` requests without waiting. `Answer::Missing` and `Answer::Near` may come only from a read that
    /// begins after this call.
    pub fn take(&self, max: usize) -> Vec<Fetch> {
        self.shared.fetches.take(Source::Writer, 0, max)
    }
}
